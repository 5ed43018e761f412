#!/usr/bin/env bash
# Usage: freeze_headers.sh FOLDER
# Makes FOLDER/include a verbatim copy of the public headers. Once a version is released, its copy never changes.
set -euo pipefail
frozen="$(realpath -m "$1")/include"
cd "$(dirname "$0")/../.."
rm -rf "$frozen/tandem"
git ls-files -- '*include/tandem/*' ':!testing/compatibility' | while read -r header; do
  install -D -m 644 "$header" "$frozen/${header#*include/}"
done
echo 'DisableFormat: true' >"$frozen/.clang-format"
