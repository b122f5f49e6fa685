extends: paper.yaml
title: "Table 4: accuracy without confounding, every method"
only:
  settings: [unconfounded]
