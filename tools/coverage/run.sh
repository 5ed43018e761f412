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

# The notes name sources relative to the execution root, and the links in the checkout make it a copy of that.
gcov="$(tools/bazel info output_base)/external/tandem_cc/prefix/bin/x86_64-conda-linux-gnu-gcov"
"$(third_party/conda/cached_prefix.sh coverage)/bin/gcovr" --config tools/coverage/gcovr.cfg --root . -j "$(nproc)" \
  --gcov-executable "$gcov" --csv "$report/files.csv" --html-details "$report/index.html" "$report/counts"

awk -F, '
  function print_row(name, all, run) { printf "%-32s %7d %7d %6.1f%%\n", name, all, run, 100 * run / all }
  NR > 1 && $2 > 0 {
    depth = split($1, parts, "/")
    folder = depth > 2 ? parts[1] "/" parts[2] : parts[1]
    if (!(folder in lines)) folders[++count] = folder
    lines[folder] += $2; covered[folder] += $3; all += $2; run += $3
  }
  END {
    printf "%-32s %7s %7s\n", "folder", "lines", "run"
    for (i = 1; i <= count; ++i) print_row(folders[i], lines[folders[i]], covered[folders[i]])
    print_row("all", all, run)
  }' "$report/files.csv" | tee "$report/folders.txt"
echo "Line by line: $report/index.html"
exit "$status"
