# Tests on every image once, and never on a lesion that was trained on.
title: Melanoma, cross-validated
cross-validate: 5

sources:
  skin:
    source: custom
    prepare:
      table: data/skin/skin.csv  # your path
      input: image
      mediator: mask
      label: diagnosis
      group: lesion
      size: 112

methods: [l2, tipmi, tipmi-plus]
