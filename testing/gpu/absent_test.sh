#!/usr/bin/env bash
# With no plugin, no driver or no visible GPU, the device "cuda" is exit 3 with a reason, and nothing runs on the CPU.
set -uo pipefail
unset BUILD_WORKING_DIRECTORY
export CUDA_VISIBLE_DEVICES=
for command in "run mlp" "check mlp --ranks 2 --pass fuse_all_reduce"; do
  # shellcheck disable=SC2086
  output="$(./tandem $command --device cuda 2>&1)"
  status=$?
  echo "$output"
  [[ $status == 3 && "$output" =~ $1 && "$output" != *loss* ]] || exit 1
done
