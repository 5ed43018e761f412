#!/usr/bin/env bash
# Usage: verdicts.sh [WORD...]
# Checks that sound passes raise no alarm on real models, and measures the memory that this takes.
here="$(dirname "$0")"
exec "$here/../with_peers.sh" "$here/verdicts.py" "$@"
