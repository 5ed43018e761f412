#!/usr/bin/env bash
# Checks what no single BUILD file can: that the lists which span packages are whole, and that tests depend on no more
# passes than they need. It builds nothing.
set -euo pipefail
cd "$(dirname "$0")/../.."

status=0
# Usage: expect_none QUERY REMEDY
expect_none() {
  local found
  found="$(tools/bazel query --noshow_progress --ui_event_filters=-info "$1")"
  if [[ -n "$found" ]]; then
    printf '%s\n%s\n' "$found" "$2" >&2
    status=1
  fi
}

tests='(tests(//...) except attr(tags, "\bmanual\b", //...))'
expect_none "attr(gpu_command, '\\.command', $tests) except tests(labels(pass_tests, //:gpu_bundle))" \
  'The GPU bundle lacks these. Add their packages to its pass_tests, in BUILD.bazel.'

expect_none 'attr(name, "^plugins$", //plugins/passes/...) except deps(//:plugins, 2)' \
  'These passes are in no build of the command. Add them to plugins/passes/names.bzl.'

# Those that are about all the passes, and those of the Python package, which holds them all.
about_all='^//testing/(cli:run_test|docs:|passes:conflicts_test|passes:quick_matrix_test)|^//(examples/torch|testing/python):'
expect_none "$tests intersect rdeps(//..., //:plugins) except filter('$about_all', //...)" \
  'These tests rerun when any pass changes. Give them //:base_plugins or //testing/cli:tandem, and the passes that they use.'
exit "$status"
