#!/usr/bin/env bash
# Checks a pass on the pretrained distilgpt2, and compares its training with that of Hugging Face transformers.
here="$(dirname "$0")"
exec "$here/../with_peers.sh" "$here/distilgpt2.py" "$@"
