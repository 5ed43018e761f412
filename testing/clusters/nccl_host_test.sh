#!/usr/bin/env bash
# Two ranks of the real NCCL plugin train on fake GPUs, each rank on a fake host. fake_host.cc explains the variables.
set -uo pipefail
unset BUILD_WORKING_DIRECTORY TEST_UNDECLARED_OUTPUTS_DIR CUDA_VISIBLE_DEVICES FLAGS_selected_gpus
shared="$(realpath "$TEST_TMPDIR")/shared"
train=(./tandem run mlp --steps 2 --seed 5 --threads 1 --device cuda --timeout 20 --shared-folder "$shared")
"${train[@]}" --ranks 2 --save "$TEST_TMPDIR/expected.safetensors" || exit 1

failures=0
# Usage: trains_alike WHAT VARIABLES [FLAG...]. In VARIABLES, the value @ stands for the rank.
trains_alike() {
  local rank variables ranks=() status=0 weights="$TEST_TMPDIR/got.safetensors"
  rm -f "$weights"
  for rank in 0 1; do
    read -ra variables <<<"${2//=@/=$rank}"
    env RANK=$rank WORLD_SIZE=2 LD_PRELOAD="$PWD/testing/clusters/libfake_host.so" "${variables[@]}" \
      "${train[@]}" --save "$weights" "${@:3}" &
    ranks+=($!)
  done
  for rank in "${ranks[@]}"; do wait "$rank" || status=1; done
  if ((status == 0)) && cmp "$TEST_TMPDIR/expected.safetensors" "$weights"; then
    echo "passed: $1"
  else
    echo "FAILED: $1"
    ((++failures))
  fi
}

trains_alike "a folder on NFS" "FAKE_NFS=$shared"
trains_alike "two hosts with one name" "FAKE_BOOT_ID=@ TANDEM_FAKE_GPUS=1"
trains_alike "a container for each rank" "FAKE_PID_NAMESPACE=@ FAKE_CONTAINER_PID=1"
trains_alike "containers that share a GPU" "FAKE_PID_NAMESPACE=@ FAKE_CONTAINER_PID=1 TANDEM_FAKE_GPUS=1" --share-gpus
trains_alike "a user who asks NCCL for blocking calls" NCCL_COMM_BLOCKING=1
((failures == 0))
