# shellcheck shell=bash
# Sourced by tests of the command line.

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Usage: expect STATUS PATTERN COMMAND...
# Fails unless the command exits with STATUS, and its output, which is left in `output`, has the glob PATTERN in it.
expect() {
  local status=0
  output="$("${@:3}" 2>&1)" || status=$?
  # shellcheck disable=SC2053
  [[ $status == "$1" && "$output" == *$2* ]] ||
    fail "${*:3}"$'\n'"was to exit with $1 and say '$2', but exited with $status and said:"$'\n'"$output"
}
