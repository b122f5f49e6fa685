# The paper's experiments in small, on handwritten digits. Needs no download and no GPU.
title: Every method on digits
seeds: 3
keep: selected

sources: [digits]

settings:
  two-shortcuts: {shortcuts: [background, squares], correlation: 0.9}
  one-shortcut: {shortcuts: background, correlation: 0.9}
  no-overlap: {shortcuts: background, correlation: 1.0}
  unconfounded: {shortcuts: background, correlation: 0.5}

methods:
  tipmi:
  tipmi-nc:
  tipmi-plus:
  mbm: {mediator-epochs: 4}
  mbm-cf: {folds: 3, mediator-epochs: 4}
  l2:
  sd:
  gdro:
  irm: {alpha: [1, 10]}
  scpm: {alpha: [1, 10]}
  mcpm: {alpha: [1, 10]}
  jtt:
  dfr:
