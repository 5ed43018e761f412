#!/usr/bin/env bash
# Usage: environment.sh NAME REQUIREMENTS.txt
# Prints the Python of a virtual environment in Tandem's cache that has those packages, installing what is missing.
set -euo pipefail
environment="${TANDEM_CACHE_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/tandem}/$1"

[[ -x "$environment/bin/python" ]] || python3 -m venv "$environment"
"$environment/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2" >&2
echo "$environment/bin/python"
