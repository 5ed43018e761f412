#!/usr/bin/env bash
# Usage: run.sh [PYTEST_ARGUMENT...]
# Installs Paddle into Tandem's cache, and runs the tests that need it against a freshly built wheel.
set -euo pipefail
cd "$(dirname "$0")/../.."
python="$(benchmarks/environment.sh paddle testing/paddle/requirements.txt)"
tools/bazel build //:wheel

package="$(mktemp -d)"
trap 'rm -rf "$package"' EXIT
"$python" -m pip install --quiet --disable-pip-version-check --no-deps --target "$package" bazel-bin/wheel/*.whl
export PYTHONPATH="$package" PYTHONDONTWRITEBYTECODE=1 SEED="${SEED:-1}"
"$python" -m pytest -p no:cacheprovider testing/paddle examples/paddle "$@"
