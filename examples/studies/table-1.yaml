extends: paper.yaml
title: "Table 1: accuracy without confounding"
only:
  settings: [unconfounded]
  methods: [tipmi, l2, gdro, mcpm, mbm]
