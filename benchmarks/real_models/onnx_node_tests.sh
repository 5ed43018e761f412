#!/usr/bin/env bash
# Installs the onnx Python package into Tandem's cache, and runs the node tests that ship in it.
set -euo pipefail
cd "$(dirname "$0")/../.."
python="$(benchmarks/environment.sh onnx <(grep '^onnx==' benchmarks/requirements.txt))"
suite="$("$python" -c 'import onnx; print(onnx.__path__[0])')/backend/test/data/node"
exec tools/bazel run //plugins/importers/onnx:node_tests -- "$suite"
