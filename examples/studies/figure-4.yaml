extends: paper.yaml
title: "Figure 4: one known shortcut"
only:
  settings: [one-shortcut]
  methods: [tipmi, mbm, l2, gdro, scpm, mcpm]
