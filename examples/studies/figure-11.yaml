extends: paper.yaml
title: "Figure 11: two shortcuts, every method"
only:
  settings: [two-shortcuts]
