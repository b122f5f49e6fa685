extends: paper.yaml
title: "Figure 13: one shortcut with no overlap"
only:
  settings: [no-overlap]
