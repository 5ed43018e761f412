#!/usr/bin/env bash
# Usage: freeze_headers.sh FOLDER
# Copies the C headers to FOLDER/include, and lists all public headers in FOLDER/headers.txt. Once a version is
# released, its folder never changes.
set -euo pipefail
frozen="$(realpath -m "$1")"
cd "$(dirname "$0")/../.."
rm -rf "$frozen/include"
git ls-files -- '*include/tandem/c/*' ':!testing/compatibility' | while read -r header; do
  install -D -m 644 "$header" "$frozen/include/${header#*include/}"
done
echo 'DisableFormat: true' >"$frozen/include/.clang-format"
git ls-files -- '*include/tandem/*' ':!testing/compatibility' | sed 's|.*include/||' | LC_ALL=C sort >"$frozen/headers.txt"
