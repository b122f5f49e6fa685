extends: paper.yaml
title: "Table 2: parameters at inference"
only:
  settings: [two-shortcuts]
  methods: [tipmi, mbm]
