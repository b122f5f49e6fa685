extends: paper.yaml
title: "Figure 14: the shortcut affects the mediator"
only:
  settings: [leak-0.5, leak-0.75, leak-1.0]
  methods: [tipmi, mbm, l2]
