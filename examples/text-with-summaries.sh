#!/usr/bin/env bash
# Reviews with their summaries, stress-tested with two injected misspellings.
# Usage: text-with-summaries.sh TABLE
# TABLE has the columns Text, Summary and Score. Five stars are set against the rest.
set -euo pipefail
tipmi prepare custom --table "$1" --input Text --label Score --positive 5 --mediator Summary \
    --shortcuts the-be,a-to
tipmi teach --folds 5
tipmi distill
tipmi baseline l2
tipmi evaluate
