#!/usr/bin/env bash
# Usage: pack.sh MANIFEST ARCHIVE MAX_MEBIBYTES
# Each line of the manifest has a place in the bundle, and the file that goes there.
set -euo pipefail
staging="$(mktemp -d)"
trap 'rm -rf "$staging"' EXIT
root="$staging/tandem-gpu"

# Most places are the lists of plugins, which repeat a few files thousands of times.
mkdir "$root"
awk '{ sub("/?[^/]*$", "", $1); print "./" $1 }' "$1" | sort -u | (cd "$root" && xargs mkdir -p)
while read -r place file; do
  if [[ "$place" == programs/* ]]; then
    IFS= read -r note <"$file" || true
    # A note starts with Bazel's name for the repository, which the bundle always calls "tandem".
    printf %s "tandem/${note#*/}" >"$root/$place"
  else
    install -m 755 "$file" "$root/$place"
  fi
done <"$1"
for program in "$root"/programs/*; do ln -s ../../files "$program/tandem"; done

tar -C "$staging" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -c tandem-gpu | xz -2 -T1 >"$2"
bytes="$(stat -c %s "$2")"
if ((bytes >= $3 << 20)); then
  echo "The bundle has $bytes bytes, and must stay under $3 MiB." >&2
  exit 1
fi
