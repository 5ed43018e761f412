#!/usr/bin/env bash
# Usage: run.sh [TARGET_OR_BAZEL_FLAG...]
#        run.sh --report
# Runs tests (all by default) on an instrumented build, prints the line coverage of each folder, and writes
# coverage-report/index.html. With --report it runs nothing, and reports on all that has run under WITH_COVERAGE=ON.
set -euo pipefail
cd "$(dirname "$0")/../.."
report="$PWD/coverage-report"

status=0
if [[ "${1:-}" != --report ]]; then
  rm -rf "$report"
  WITH_COVERAGE=ON tools/bazel test --build_tests_only --keep_going "${@:-//...}" || status=$?
fi
if [[ -z "$(find "$report/counts" -name '*.gcda' -print -quit 2>/dev/null)" ]]; then
  echo "No instrumented program has run. Name some tests, or run them with WITH_COVERAGE=ON tools/bazel test." >&2
  exit 1
fi

# gcov wants the compiler's notes beside the counts. Notes without counts are of code that was built and never ran.
execution_root="$(tools/bazel info execution_root)"
(cd "$execution_root" && find bazel-out/*-coverage/bin -name '*.gcno' -size +0 -not -path '*.runfiles/*' -print0 |
  xargs -0 cp --force --parents --no-preserve=mode --target-directory="$report/counts")

gcov="$(tools/bazel info output_base)/$(tools/bazel cquery --output=files @tandem_cc//:prefix/bin/x86_64-conda-linux-gnu-gcov)"
tools="$(third_party/conda/cached_prefix.sh coverage)/bin"
"$tools/python" tools/coverage/merge_counts.py "$gcov" "$report/counts" "$report/lines.json" | tee "$report/folders.txt"
"$tools/gcovr" --json-add-tracefile "$report/lines.json" --txt "$report/missed.txt" --html-details "$report/index.html"
echo "Line by line: $report/index.html"
exit "$status"
