#!/usr/bin/env bash
# Usage: python.sh [SOURCE...]
# Installs the Python package with pip into a new environment, and runs examples/torch there, outside the checkout. The
# sources are all of: wheel, checkout and git. The last two build Tandem, and share only the disk cache with this checkout.
set -euo pipefail
checkout="$(cd "$(dirname "$0")/../.." && pwd)"
# shellcheck source=testing/release/expect.sh
source "$checkout/testing/release/expect.sh"
# shellcheck source=testing/release/snapshot.sh
source "$checkout/testing/release/snapshot.sh"

source_wheel() {
  (cd "$checkout" && tools/bazel build --config=ci //:wheel)
  echo "$checkout"/bazel-bin/wheel/*.whl
}

source_checkout() { echo "$checkout"; }

source_git() {
  snapshot_repository "$checkout" "$PWD/tandem.git"
  echo "git+file://$PWD/tandem.git"
}

(($# > 0)) || set -- wheel checkout git
for source; do declare -F "source_$source" >/dev/null || fail "no source is called '$source'; see the top of $0"; done

python="$("$checkout/third_party/conda/cached_prefix.sh" torch)/bin/python"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
export TMPDIR="$work"

for source; do
  echo "=== $source"
  mkdir "$work/$source"
  cd "$work/$source"
  # The environment sees the locked NumPy, PyTorch and pytest, so pip has nothing to download.
  "$python" -m venv --system-site-packages "any place"
  bin="$PWD/any place/bin"
  expect 0 'Successfully installed tandem-check' "$bin/python" -m pip install --no-index "$("source_$source")"
  expect 0 'same: ' "$bin/tandem" check mlp --ranks 2 --pass fuse_all_reduce
  cp "$checkout/examples/torch/my_pass_test.py" .
  expect 0 '5 passed' "$bin/python" -m pytest
done
echo "All passed."
