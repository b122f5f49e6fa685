# Every experiment of the TIPMI paper, with the grids of its appendix E.
# The figure-*.yaml and table-*.yaml files each take a part of it. Give them one --work, and nothing is trained twice.
title: The TIPMI paper
seeds: 10
keep: selected

sources:
  waterbirds:
    prepare:
      cub-dir: data/CUB_200_2011 # your path
      backgrounds: data/places365 # your path
    settings:
      two-shortcuts: {shortcuts: [background, squares]}
      no-overlap: {shortcuts: background}
      # Appendix D: the finite-sample experiments of section 6.3 are at 128 px, and the others at 256.
      one-shortcut: {shortcuts: background, correlation: 0.95, size: 128}
      unconfounded: {shortcuts: background, size: 128}
    methods:
      scpm: {alpha: [1, 10, 100]}

  koa:
    prepare:
      oai-dir: data/OAI12MonthImages # your path
      tables-dir: data/oai-tables # your path
    settings:
      two-shortcuts: {shortcuts: [black-box, white-box]}
      one-shortcut: {shortcuts: black-box}
      no-overlap: {shortcuts: black-box}
      unconfounded: {shortcuts: black-box}
      leak-0.5: {shortcuts: black-box, correlation: 0.9, mediator-leak: 0.5}
      leak-0.75: {shortcuts: black-box, correlation: 0.9, mediator-leak: 0.75}
      leak-1.0: {shortcuts: black-box, correlation: 0.9, mediator-leak: 1.0}

  food:
    prepare:
      reviews: data/Reviews.csv # your path
      # The paper's summarizer. It is gated: accept its licence and run `hf auth login`, or give a folder.
      summarizer: meta-llama/Llama-2-7b-chat-hf
    settings:
      two-shortcuts: {shortcuts: [the-be, a-to]}
      one-shortcut: {shortcuts: the-be}
      no-overlap: {shortcuts: the-be}
      unconfounded: {shortcuts: the-be}

settings:
  two-shortcuts: {correlation: 0.9}
  one-shortcut: {correlation: 0.9}
  no-overlap: {correlation: 1.0}
  unconfounded: {correlation: 0.5}

# The recipe holds the models, learning rates, epochs and batch sizes.
train: {recipe: paper}
teach: {folds: 5}

# `select` gives appendix E's rules. Without it, a study selects on the AUROC with the shortcuts balanced.
methods:
  tipmi: &by-auroc {weight-decay: &l2-penalties [0, 1e-3, 1e-5], select: auroc}
  tipmi-nc: *by-auroc
  mbm: &by-mediator {weight-decay: *l2-penalties, select: mediator}
  mbm-cf: *by-mediator
  l2: *by-auroc
  sd: *by-auroc
  gdro: {weight-decay: *l2-penalties, select: worst-group-accuracy}
  scpm: {sigma: [10, 100], alpha: [1, 10, 100, 1000], select: worst-group-accuracy}
  mcpm: {alpha: [1, 10, 100], select: auroc}
  irm: {alpha: [0.1, 1, 10], select: worst-group-accuracy}

# For --on slurm. Add your cluster's partition and account if it has no default.
slurm: {time: "24:00:00", gpus: 1, cpus: 4, memory: 36G}
