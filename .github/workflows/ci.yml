name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # Tandem's own compiler is pinned. These build plugins as an outside team would.
      - name: Install the host's compilers
        run: sudo apt-get update && sudo apt-get install --yes g++ g++-12 clang-14 cmake pkg-config

      # Bazel's sandbox needs user namespaces, which Ubuntu denies to programs without an AppArmor profile.
      - name: Allow Bazel's sandbox
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      # A pull request from a fork gets no secret, so it neither reads nor writes the cache.
      - name: Build, test and lint
        run: .ci/run
        env:
          TANDEM_REMOTE_CACHE: ${{ secrets.TANDEM_REMOTE_CACHE }}

      # It compiles all of Tandem once more, as another workspace's dependency.
      - name: Run an outside workspace's tests
        if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: testing/release/run.sh --full bazel
        env:
          TANDEM_REMOTE_CACHE: ${{ secrets.TANDEM_REMOTE_CACHE }}
