#!/usr/bin/env bash
# Checks passes on the pretrained distilgpt2 and SmolLM2, and compares both with Hugging Face transformers.
set -euo pipefail
here="$(dirname "$0")"
"$here/../with_peers.sh" "$here/distilgpt2.py"
exec "$here/../with_peers.sh" "$here/smollm.py"
