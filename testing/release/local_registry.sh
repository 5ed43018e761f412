#!/usr/bin/env bash
# Usage: local_registry.sh FOLDER INSTALL_BASE
# Writes a Bazel registry with every module that Bazel 7.7.1 and Tandem ask for, so that Bzlmod needs no network. The
# rule sets are those of third_party/stubs, `platforms` and `rules_java` are Bazel's own copies, and the rest are empty.
set -euo pipefail
registry="$(realpath -m "$1")"
install_base="$2"
checkout="$(cd "$(dirname "$0")/../.." && pwd)"

# Prints "NAME VERSION" for each.
wanted_modules() {
  sed -nE 's/^bazel_dep\(name = "([^"]+)", version = "([^"]+)".*/\1 \2/p' \
    "$install_base/embedded_tools/MODULE.bazel" "$checkout/MODULE.bazel"
  # Bazel's built-in module local_config_platform asks for this one.
  echo 'platforms 0.0.7'
}

mkdir -p "$registry"
echo '{"module_base_path": "sources"}' >"$registry/bazel_registry.json"
wanted_modules | sort -u | while read -r name version; do
  source="$registry/sources/$name-$version"
  entry="$registry/modules/$name/$version"
  mkdir -p "$source" "$entry"
  for original in "$checkout/third_party/stubs/$name" "$install_base/$name"; do
    if [[ -d "$original" ]]; then cp -R "$original/." "$source"; fi
  done
  echo "module(name = \"$name\", version = \"$version\")" >"$entry/MODULE.bazel"
  if [[ "$name" == platforms ]]; then
    echo 'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")' >>"$entry/MODULE.bazel"
  fi
  cp "$entry/MODULE.bazel" "$source"
  echo "{\"type\": \"local_path\", \"path\": \"$name-$version\"}" >"$entry/source.json"
done
