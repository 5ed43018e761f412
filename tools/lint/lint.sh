#!/usr/bin/env bash
# Usage: lint.sh [--fix]
# Checks, or repairs, formatting, and runs every linter apart from clang-tidy (tools/bazel build --config=tidy //...).
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH="$(third_party/conda/cached_prefix.sh lint)/bin:$(third_party/conda/cached_prefix.sh ci)/bin:$PATH"

# Usage: on_files 'PATTERN...' COMMAND...
on_files() {
  local patterns
  read -ra patterns <<<"$1"
  shift
  git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" | xargs -0 --no-run-if-empty "$@"
}

cpp='*.c *.cc *.cu *.h *.proto'
starlark='*.bazel *.bzl *.BUILD WORKSPACE'
if [[ "${1:-}" == --fix ]]; then
  on_files "$cpp" clang-format -i
  # Load the C++ rules from @rules_cc//cc:defs.bzl by hand: buildifier would name files that Bazel 7's rules_cc lacks.
  on_files "$starlark" buildifier -lint=fix \
    -warnings=-native-cc-binary,-native-cc-common,-native-cc-info,-native-cc-library,-native-cc-test,-native-cc-toolchain
  on_files '*.py' ruff format --quiet
fi
on_files "$cpp" clang-format --dry-run -Werror
on_files "$starlark" buildifier -mode=check -lint=warn
on_files '*.sh tools/bazel */mpirun .ci/run' shellcheck --external-sources
on_files '.github/workflows/*' actionlint
on_files '*.py' ruff format --check --quiet
on_files '*.py' ruff check --quiet
# Tests need no annotations.
on_files '*.py :!testing/paddle :!testing/python :!*_test.py' mypy --no-error-summary
