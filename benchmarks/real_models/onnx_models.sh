#!/usr/bin/env bash
# Usage: onnx_models.sh [WORD...]
# Compares training on exported models with PyTorch, and real ONNX models with ONNX Runtime.
set -euo pipefail
here="$(dirname "$0")"
"$here/../with_peers.sh" "$here/onnx_training.py"
"$here/../with_peers.sh" "$here/onnx_single_ops.py"
"$here/../with_peers.sh" "$here/onnx_inference.py" "$@"
exec "$here/../with_peers.sh" "$here/onnx_optimized.py" "$@"
