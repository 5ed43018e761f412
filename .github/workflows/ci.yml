name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # Together, these jobs are `.ci/run --all`. The one with no part is a plain `.ci/run`.
  ci:
    name: ${{ matrix.part || 'tests, linters and ASan' }}
    strategy:
      fail-fast: false
      matrix:
        part: ["", release, workspace, bzlmod, cache, graph, tsan, onnx, soak, matrix, torch, pip, paddle]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The release's test takes the first release's headers from the history.
          fetch-depth: ${{ matrix.part == 'release' && '0' || '1' }}

      # Tandem's own compiler is pinned. These build plugins as an outside team would.
      - name: Install the host's compilers
        if: matrix.part == 'release' || matrix.part == 'cache'
        run: sudo apt-get update && sudo apt-get install --yes g++ g++-12 clang-14 cmake pkg-config

      # Bazel's sandbox needs user namespaces, which Ubuntu denies to programs without an AppArmor profile.
      - name: Allow Bazel's sandbox
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      # A pull request from a fork gets no secret, so it neither reads nor writes the cache.
      - name: Run the checks
        run: .ci/run ${{ matrix.part }}
        env:
          TANDEM_REMOTE_CACHE: ${{ secrets.TANDEM_REMOTE_CACHE }}
