#!/usr/bin/env bash
# Times a verdict on PyTorch's passes, with the wheel installed as a user would have it. Takes torch_verdict.py's flags.
set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
root="$(cd "$here/.." && pwd)"

python="$("$here/environment.sh" peers "$here/requirements.txt")"
(cd "$root" && tools/bazel build //:wheel)
packages="$(mktemp -d)"
trap 'rm -rf "$packages"' EXIT
"$python" -m pip install --quiet --disable-pip-version-check --no-deps --target "$packages" "$root"/bazel-bin/wheel/*.whl

# Imports are timed with their bytecode cached, as it is after a usual installation.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPATH="$packages:$root/testing/python" PYTHONPYCACHEPREFIX="$packages/bytecode"
"$python" "$here/torch_verdict.py" "$@"
