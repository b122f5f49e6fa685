# Tests on each hospital in turn, after training on the other three.
title: Heart disease at a new hospital
seeds: 3
leave-out: hospital

sources:
  hearts:
    source: custom
    prepare:
      table: data/heart/heart.csv  # your path
      input: [age, sex, cp, trestbps, chol, fbs, restecg, thalch, exang, oldpeak, slope, ca, thal]
      mediator: [age, sex, cp, thalch, exang]
      label: disease

methods: [l2, tipmi, tipmi-plus]
