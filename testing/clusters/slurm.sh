#!/usr/bin/env bash
# Usage: slurm.sh [TANDEM]
# Starts a Slurm of one node, on the loopback of a network namespace of its own, and checks that Tandem finds its ranks
# under srun, and starts its own in a batch script and in an interactive shell.
# Needs root, unshare, ip, script, and Debian's slurmctld, slurmd and slurm-client. TANDEM is built if it is not given.
set -euo pipefail
root="$(cd "$(dirname "$0")/../.." && pwd)"

if [[ "${1:-}" != --inside ]]; then
  (($# > 0)) || (cd "$root" && tools/bazel build //:tandem)
  tandem="$(realpath --no-symlinks "${1:-$root/bazel-bin/tandem}")"
  work="$(mktemp -d)"
  trap 'rm -rf "$work"' EXIT
  # With process numbers of its own, all that it starts ends with it.
  unshare --net --uts --pid --mount-proc --kill-child "$0" --inside "$tandem" "$work"
  exit
fi
tandem="$2" work="$3"
cd "$work"
hostname localhost
ip link set lo up
# Slurm resolves names only for a kind of address that the host has, and 127.0.0.1 does not count.
ip address add 127.0.0.2/8 dev lo

export SLURM_CONF="$work/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$work
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(nproc)
PartitionName=all Nodes=localhost Default=YES
END
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &

fail() {
  echo "FAILED: $*"
  tail -n 20 ./*.log
  exit 1
}
until [[ "$(sinfo --noheader --format=%t 2>/dev/null)" == idle ]]; do
  ((SECONDS < 60)) || fail "Slurm did not start"
  sleep 0.5
done

train="$tandem run mlp --steps 3 --seed 5 --threads 1 --ranks 2 --timeout 20 --save"
$train expected.safetensors >/dev/null

# Usage: trains_alike WHAT COMMAND...; the command must save to got.safetensors.
trains_alike() {
  rm -f got.safetensors
  timeout 120 "${@:2}" >job.log 2>&1 || fail "$1"
  cmp -s expected.safetensors got.safetensors || fail "$1 gave other weights"
  echo "passed: $1"
}
trains_alike srun srun --ntasks 2 bash -c "$train got.safetensors"
trains_alike "sbatch with srun" sbatch --wait --ntasks 2 --output batch.log --wrap "srun $train got.safetensors"
trains_alike "sbatch without srun" sbatch --wait --ntasks 2 --output batch.log --wrap "$train got.safetensors"
trains_alike "srun --pty" script --return --command "srun --ntasks 2 --pty bash --norc" /dev/null <<<"$train got.safetensors; exit"
