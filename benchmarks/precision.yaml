# What training in bf16 costs in AUROC: tipmi study benchmarks/precision.yaml
seeds: 3
sources: [digits]
methods:
  bf16: {method: tipmi, precision: bf16}
  fp32: {method: tipmi, precision: fp32}
