#!/usr/bin/env bash
# Usage: with_peers.sh SCRIPT.py [ARGUMENT...]
# Builds Tandem, installs the Python packages that it is compared with into Tandem's cache, and runs the script.
set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
root="$(cd "$here/.." && pwd)"

python="$("$here/environment.sh" peers "$here/requirements.txt")"
(cd "$root" && tools/bazel build //:tandem)

export TANDEM="$root/bazel-bin/tandem" PYTHONPATH="$here" PYTHONDONTWRITEBYTECODE=1
exec "$python" "$@"
