#!/usr/bin/env bash
# Usage: paddle_models.sh [WORD...]
# Builds Tandem, installs Paddle into Tandem's cache, and compares the two on the models whose names have a word.
set -euo pipefail
cd "$(dirname "$0")/../.."
python="$(benchmarks/environment.sh paddle benchmarks/paddle-requirements.txt)"
tools/bazel build //:tandem

export TANDEM="$PWD/bazel-bin/tandem" PYTHONPATH=benchmarks PYTHONDONTWRITEBYTECODE=1
exec "$python" benchmarks/real_models/paddle_models.py "$@"
