#!/usr/bin/env bash
# Usage: pack.sh MANIFEST ARCHIVE
# Each line of the manifest has a place in the archive, and the file that goes there. dist.bzl sets the environment.
set -euo pipefail
staging="$(mktemp -d)"
trap 'rm -rf "$staging"' EXIT
root="$staging/tandem"

while read -r place file; do
  case "$place" in
    bin/* | */tandem-worker | *.so | *.so.*) mode=755 ;;
    *) mode=644 ;;
  esac
  install -D -m "$mode" "$file" "$root/$place"
done <"$1"
# Nine tenths of these are debugging information.
"$STRIP" --strip-debug "$root"/lib/lib{gcc_s,stdc++}.so.*

release="$("$root/bin/tandem" --version | awk 'NR == 1 { print $2 }')"
sed -i "s/@RELEASE@/$release/" "$root"/lib/pkgconfig/* "$root"/lib/cmake/tandem/*

read -ra folders <<<"$LICENCE_FOLDERS"
licences="$root/share/licenses"
mkdir -p "$licences"

refuse() {
  echo "$1, so the archive cannot hold it." >&2
  exit 1
}

# Usage: find_licence PACKAGE
find_licence() {
  for folder in "${folders[@]}"; do
    if [[ -d "$folder/$1" ]]; then echo "$folder/$1" && return; fi
  done
  refuse "No locked package is called $1"
}

# Usage: add_licence PACKAGE WHAT_IT_GAVE
add_licence() {
  if [[ ! -d "$licences/$1" ]]; then
    texts="$(find_licence "$1")"
    cp -RL --no-preserve=mode "$texts" "$licences/$1"
    [[ -n "$(find "$licences/$1" -type f ! -name PACKAGE)" ]] || refuse "The package $1 has no licence text"
    # GCC's libraries come with their exception to the GPL, but without the GPL.
    if grep -q GCC-exception "$licences/$1/PACKAGE"; then
      install -m 644 "$(find_licence binutils_impl_linux-64)/COPYING3" "$licences/$1"
    fi
  fi
  echo "$2: $1" >>"$staging/index"
}

for library in "$root"/lib/*.so*; do
  name="${library##*/}"
  [[ "$name" != libtandem*.so ]] || continue
  package="$(awk -v name="$name" '$1 == name { print $2; exit }' "${folders[@]/%//libraries.txt}")"
  [[ -n "$package" ]] || refuse "No locked package has $name"
  add_licence "$package" "lib/$name"
done
for package in $COMPILED_IN; do add_licence "$package" "compiled in"; done
LC_ALL=C sort "$staging/index" >"$licences/INDEX"

tar -C "$staging" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX -c tandem |
  gzip -1 -n >"$2"
