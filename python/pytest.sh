#!/usr/bin/env bash
# Usage: pytest.sh PYTHON ARGUMENT...
# Runs pytest as a Bazel test.
set -euo pipefail
export PYTHONPATH="$PWD/python" PYTHONNOUSERSITE=1 PYTHONDONTWRITEBYTECODE=1 SEED="${SEED:-1}"
export HOME="$TEST_TMPDIR" TMPDIR="$TEST_TMPDIR" OMP_NUM_THREADS=1
# With pytest's log handlers, PyTorch would write out every graph at every pass.
exec "$(realpath "$1")" -m pytest -p no:cacheprovider -p no:logging --junitxml="$XML_OUTPUT_FILE" "${@:2}"
