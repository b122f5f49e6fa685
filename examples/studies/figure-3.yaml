extends: paper.yaml
title: "Figure 3: with and without cross-fitting"
only:
  settings: [two-shortcuts]
  methods: [tipmi, tipmi-nc, mbm, mbm-cf]
