extends: paper.yaml
title: "Figure 12: one shortcut, every method"
only:
  settings: [one-shortcut]
