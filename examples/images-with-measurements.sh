#!/usr/bin/env bash
# Scans with measurements of the lesion, stress-tested with two injected markers.
# Usage: images-with-measurements.sh TABLE
# TABLE has the columns image, diagnosis, lesion (shared by the scans of one lesion) and the measurements below.
set -euo pipefail
tipmi prepare custom --table "$1" --input image --label diagnosis --group lesion \
    --mediator area_px,perimeter_px,width_px,height_px,circularity,solidity,convexity,extent,eccentricity,radius_cv \
    --shortcuts black-box,white-box --size 96
tipmi teach --folds 5
tipmi distill
tipmi baseline l2
tipmi evaluate
