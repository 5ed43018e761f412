#!/usr/bin/env bash
# Usage: two_hosts.sh [TANDEM]
# Makes two hosts out of network namespaces, joined by one cable, and checks under mpirun that
#   - GPT trains to the same bits on both as on one, and a check gives its verdict;
#   - a rank that is lost mid-run, in any of several ways, ends the job with an error that names it, and nothing is left.
# Needs unshare, nsenter and ip, and a kernel that lets this user make namespaces. TANDEM is built if it is not given.
set -euo pipefail
root="$(cd "$(dirname "$0")/../.." && pwd)"

if [[ "${1:-}" != --inside ]]; then
  (($# > 0)) || (cd "$root" && tools/bazel build //:tandem)
  tandem="$(realpath --no-symlinks "${1:-$root/bazel-bin/tandem}")"
  prefix="$("$root/third_party/conda/cached_prefix.sh" mpi)"
  work="$(mktemp -d)"
  trap 'rm -rf "$work"' EXIT
  # With process numbers of its own, it sees only what it has started, and all of that ends with it.
  unshare --map-root-user --net --uts --pid --mount-proc --kill-child "$0" --inside "$tandem" "$prefix" "$work"
  exit
fi
tandem="$2" prefix="$3" work="$4"
cd "$work"
mkdir shared tmp
mount -t tmpfs tmpfs /dev/shm

fail() {
  echo "FAILED: $*"
  cat "$work/log"
  exit 1
}

# This shell is on host-a. host-b is wherever the process $host_b is.
hostname host-a
unshare --net --uts sleep infinity &
host_b=$!
while [[ "$(readlink "/proc/$host_b/ns/uts")" == "$(readlink /proc/self/ns/uts)" ]]; do sleep 0.05; done
on_b() { nsenter --target "$host_b" --net --uts "$@"; }
on_b hostname host-b
ip link add cable type veth peer name cable netns "$host_b"
ip address add 10.0.0.1/24 dev cable
on_b ip address add 10.0.0.2/24 dev cable
for link in lo cable; do
  ip link set "$link" up
  on_b ip link set "$link" up
done
printf '127.0.0.1 localhost\n10.0.0.1 host-a\n10.0.0.2 host-b\n' >hosts
mount --bind hosts /etc/hosts

# Stands in for ssh.
cat >enter <<END
#!/bin/sh
shift
exec nsenter --target $host_b --net --uts sh -c "\$*"
END
chmod +x enter
export TMPDIR="$work/tmp" TANDEM_SHARED_FOLDER="$work/shared"
on_both() {
  timeout 300 "$prefix/bin/mpirun" --allow-run-as-root --bind-to none --host host-a,host-b \
    --prtemca plm_ssh_agent "$work/enter" "$tandem" "$@" >log 2>&1
}

bytes_received() { awk '$1 == "cable:" { print $2 }' /proc/net/dev; }

# Usage: process_of HOST PATTERN; the process there whose command line matches.
process_of() {
  local host process
  host="$(readlink "/proc/$1/ns/net")"
  for process in $(pgrep -f "^[^ ]*/$(basename "$tandem")[ -]$2"); do
    [[ "$(readlink "/proc/$process/ns/net")" != "$host" ]] || echo "$process"
  done
}

require_nothing_left() {
  local tries
  for ((tries = 0; tries < 100; ++tries)); do
    pgrep --list-full --full "^([^ ]*/)?($(basename "$tandem")(-worker)?|prte[a-z]*|mpirun)( |$)" >left || break
    sleep 0.1
  done
  [[ ! -s left ]] || fail "processes are left: $(cat left)"
  [[ -z "$(ls -A /dev/shm)" ]] || fail "shared memory is left: $(ls -A /dev/shm)"
  # Only the logs that the error points to may stay.
  for entry in shared/* shared/.tandem-*; do
    [[ ! -e "$entry" ]] || grep -aq "The logs are in $work/$entry" log || fail "$entry is left"
    rm -rf "$entry"
  done
}

train=(run gpt:size=tiny --seed 7 --threads 1)
"$tandem" "${train[@]}" --steps 5 --ranks 2 --save one.safetensors >log 2>&1 || fail "training on one host"
on_both "${train[@]}" --steps 5 --save two.safetensors || fail "training on two hosts"
cmp one.safetensors two.safetensors || fail "the weights differ"
(($(bytes_received) > $(stat -c %s one.safetensors))) || fail "the gradients did not cross the cable"
require_nothing_left
echo "ok: GPT's weights after 5 steps are the same on two hosts as on one; $(bytes_received) bytes came from host-b"

on_both check gpt:size=tiny --pass fuse_all_reduce || fail "the check"
require_nothing_left
echo "ok: $(grep '^same' log)"

# Usage: lose WHAT ERROR COMMAND...; runs the command mid-run.
lose() {
  on_both "${train[@]}" --steps 1000000 --timeout 10 &
  local job=$!
  until compgen -G 'shared/*/run/rank-1.steps*' >/dev/null; do
    kill -0 "$job" || fail "the job ended before $1"
    sleep 0.1
  done
  "${@:3}"
  if wait "$job"; then fail "the job succeeded although $1"; fi
  grep -aEq "$2" log || fail "no error says that $1"
  local error
  error="$(grep -aoEm 1 "$2.*" log)"
  require_nothing_left
  echo "ok: when $1: $error"
}

kill_on() { kill -KILL "$(process_of "$1" "$2")"; }
pull_cable() {
  ip link set cable down
  until grep -aq "error:" log; do sleep 0.1; done
  # mpirun itself cannot finish before it hears from the host again.
  ip link set cable up
}

lose "host-b's worker is killed" "error: rank 1 died of signal 9" kill_on "$host_b" worker
lose "host-b's rank is killed" "error: .*(loses a rank|rank 1 was lost)" kill_on "$host_b" run
lose "host-a's worker is killed" "error: rank 0 died of signal 9" kill_on $$ worker
lose "the cable is pulled" "error: .*timed out after 10 s" pull_cable
