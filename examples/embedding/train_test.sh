#!/usr/bin/env bash
# Usage: train_test.sh PROGRAM
# The loss must start high, and end near zero.
set -euo pipefail
"$1" | awk '{ print; last = $NF } NR == 1 { first = $NF } END { exit !(NR > 1 && first > 0.1 && last ~ /^0\.00/) }'
