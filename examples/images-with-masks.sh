#!/usr/bin/env bash
# Photographs with object masks, stress-tested with two injected shortcuts.
# Usage: images-with-masks.sh TABLE BACKGROUNDS
# TABLE has the columns image, mask and habitat. BACKGROUNDS has two subfolders of photographs.
set -euo pipefail
tipmi prepare custom --table "$1" --input image --label habitat --mediator mask \
    --backgrounds "$2" --shortcuts background,squares --size 96
tipmi teach --folds 5
tipmi distill
tipmi baseline l2
tipmi evaluate
