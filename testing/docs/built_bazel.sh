#!/usr/bin/env bash
# Stands in for tools/bazel in the manual's commands. It knows `build` and `run`, for the targets that are built already
# because they are in the test's data.
set -euo pipefail

fail() {
  echo "$1" >&2
  exit 99
}

built_file() {
  local path=${1#//}
  [[ $path == *:* ]] || path+=:${path##*/}
  path=bazel-bin/${path/://}
  [[ -f $path || -f $path.so ]] || fail "$1 is not in the data of //testing/docs:commands_test"
  echo "$path"
}

case $1 in
  build) for label in "${@:2}"; do built_file "$label" >/dev/null; done ;;
  run)
    program=$(built_file "$2")
    [[ ${3---} == -- ]] || fail "the arguments of $2 must follow --"
    exec "$program" "${@:4}"
    ;;
  *) fail "a test cannot run 'bazel $1'; mark the block with <!-- not run: REASON -->" ;;
esac
