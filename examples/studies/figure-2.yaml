extends: paper.yaml
title: "Figure 2: two shortcuts, of which the baselines know one"
only:
  settings: [two-shortcuts]
  methods: [tipmi, mbm, l2, gdro, scpm, mcpm]
