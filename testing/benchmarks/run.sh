#!/usr/bin/env bash
# Times a GPT training step in Tandem and in PyTorch. Takes the options of gpt_step.py.
here="$(dirname "$0")"
exec "$here/with_peers.sh" "$here/gpt_step.py" "$@"
