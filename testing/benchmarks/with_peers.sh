#!/usr/bin/env bash
# Usage: with_peers.sh SCRIPT.py [ARGUMENT...]
# Builds Tandem, installs the Python packages that it is compared with into Tandem's cache, and runs the script.
set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
root="$(cd "$here/../.." && pwd)"
peers="${TANDEM_CACHE_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/tandem}/peers"

[[ -x "$peers/bin/python" ]] || python3 -m venv "$peers"
"$peers/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$here/requirements.txt"
(cd "$root" && tools/bazel build //:tandem)

export TANDEM="$root/bazel-bin/tandem" PYTHONPATH="$here" PYTHONDONTWRITEBYTECODE=1
exec "$peers/bin/python" "$@"
