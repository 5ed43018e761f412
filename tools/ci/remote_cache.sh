#!/usr/bin/env bash
# Usage: remote_cache.sh [--pass=NAME] [--BAZEL_FLAG...] [TARGET...]
# Shows, with a real HTTP cache on loopback, that the targets (//... by default) are hermetic. docs/ci.md lists the
# steps. NAME is the standard pass to edit, which some of the tests must use. This checkout's sources are not touched.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=third_party/conda/micromamba.sh
source third_party/conda/micromamba.sh
# shellcheck source=tools/ci/nginx.sh
source tools/ci/nginx.sh

pass=simplify
flags=()
targets=()
for argument; do
  case "$argument" in
    --pass=*) pass="${argument#*=}" ;;
    --*) flags+=("$argument") ;;
    *) targets+=("$argument") ;;
  esac
done
((${#targets[@]} > 0)) || targets=(//...)
source_file="plugins/passes/$pass/$pass.cc"
if [[ ! -e "$source_file" ]]; then
  echo "There is no $source_file. --pass takes the name of a standard pass." >&2
  exit 2
fi

strace="$(third_party/conda/cached_prefix.sh ci)/bin/strace"
PATH="$PATH:$(dirname "$(find_micromamba)")"
scratch="$(realpath "$(mktemp -d)")"
clone="$scratch/another/clone"
log="$scratch/log"

clean_up() {
  stop_cache
  if [[ -e "$clone/bazel-out" ]]; then (cd "$clone" && TANDEM_CACHE_HOME="$scratch/home" tools/bazel shutdown) || true; fi
  chmod -R u+w "$scratch"
  rm -rf "$scratch"
}
trap clean_up EXIT

step() { echo "--- $* (at $SECONDS s)"; }

fail() {
  tail -n 30 "$log" >&2
  echo "FAILED: $*" >&2
  exit 1
}

# Usage: bazel COMMAND ARGUMENT...
bazel() {
  tools/bazel "$1" --config=ci --disk_cache="$disk_cache" "${flags[@]}" "${@:2}" >"$log" 2>&1 || fail "bazel $*"
}

show_summary() { grep -E '^(INFO: [0-9]+ process|Executed [0-9]+ out of)' "$log"; }

# Internal actions write links and small files, and never go to a cache.
expect_only_hits() {
  bazel test "${targets[@]}"
  show_summary
  grep -qE '^INFO: [0-9]+ processes: ([0-9]+ internal, )?[0-9]+ remote cache hit(, [0-9]+ internal)?\.$' "$log" ||
    fail "some actions ran. Compare the two clones' --execution_log_json_file to see which inputs differ."
  grep -q '^Executed 0 out of' "$log" || fail "some tests ran"
}

# A comment would leave the plugin as it was, and nothing would rerun.
edit_pass() { echo "asm(\".ident \\\"$scratch $1\\\"\");" >>"$source_file"; }

# Builds without any cache, and prints each header, object and compiler outside the clone's own folders that any
# process tried to open or run.
host_files_of_build() {
  "$strace" --follow-forks --seccomp-bpf --quiet=all --trace=execve,open,openat --output="$scratch/trace" \
    tools/bazel --batch build --keep_going --disk_cache= "${flags[@]}" "$@" >"$log" 2>&1 || true
  local tools='(cc|c\+\+|cpp|gcc|g\+\+|cc1|cc1plus|collect2|clang|clang\+\+|nvcc|as|ar|ld|ld\.[a-z]+)(-[0-9]+)?'
  grep -oE '^[^"]*"/[^"]+' "$scratch/trace" | cut -d '"' -f 2 | sort -u | grep -vF "$scratch/" |
    grep -vE '^/proc/|/cc[[:alnum:]]{6}(\.cdtor)?\.o$' | grep -E "/include/|\.(h|hpp|a|o)\$|[/-]$tools\$" || true
}

step "This checkout builds and tests, and its disk cache seeds the server"
disk_cache="$cache_home/disk-cache"
start_cache "$scratch/server" "$disk_cache"
export TANDEM_REMOTE_CACHE="$cache_url"
# Bazel keeps an object if only headers that it does not include have changed, but its key in a cache covers those too.
tools/bazel shutdown
bazel test --nouse_action_cache "${targets[@]}"
show_summary

step "A clone at another path, with another cache home and no disk cache, runs nothing"
git clone --quiet --config advice.detachedHead=false . "$clone"
git diff HEAD --binary | git -C "$clone" apply --allow-empty
git ls-files -z --others --exclude-standard | xargs -0 --no-run-if-empty cp --parents --target-directory="$clone"
if [[ -e user.bazelrc ]]; then cp user.bazelrc "$clone"; fi
cd "$clone"
export TANDEM_CACHE_HOME="$scratch/home"
disk_cache=
expect_only_hits

step "An edit of $source_file reruns only what uses it"
edit_pass first
bazel test --subcommands --test_summary=short "${targets[@]}"
show_summary
[[ "$(grep -oE "^SUBCOMMAND: .*'Compiling [^']+" "$log" | sed "s/.*'Compiling //")" == "$source_file" ]] ||
  fail "$source_file is not the one file that was compiled. Name targets that use it, or another --pass."
grep -E '^//[^ ]+ +PASSED in' "$log" | cut -d ' ' -f 1 | sort >"$scratch/rerun" || fail "no test reran"
sed 's/^/  /' "$scratch/rerun"
# One at a time, since cquery's rdeps takes every test for a user, and query would fetch the CUDA toolkit.
mapfile -t rerun <"$scratch/rerun"
for test in "${rerun[@]}"; do
  bazel cquery "filter('^//plugins/passes/$pass:plugins$', deps($test))"
  grep -q "^//plugins/passes/$pass:plugins " "$log" || fail "$test reran, and does not use $pass"
done

step "What Bazel uploaded for the edit serves a clean build"
uploads="$(grep -c '^PUT 20. /ac/' "$scratch/server/access.log")" || fail "Bazel uploaded nothing"
echo "The server has stored $uploads results."
tools/bazel clean >"$log" 2>&1
expect_only_hits

mkdir probe
echo '#include "/usr/include/alloca.h"' >probe/leak.c
cat >probe/BUILD.bazel <<'END'
genrule(name = "nothing", outs = ["empty"], cmd = "touch $@")
genrule(name = "host_compiler", outs = ["version"], cmd = "/usr/bin/cc --version >$@")
cc_library(name = "host_header", srcs = ["leak.c"])
END

step "A cache that has gone is a warning"
stop_cache
bazel build //probe:nothing
grep '^WARNING: .*remote cache' "$log" || fail "there was no warning"
# As when it goes after tools/bazel has found it.
bazel build --remote_cache="$cache_url" --action_env=AGAIN=1 //probe:nothing
grep -m 1 '^WARNING: Remote Cache' "$log" || fail "there was no warning"

step "Compiling and linking the pass reads no compiler or header of the host"
edit_pass second
tools/bazel shutdown
found="$(host_files_of_build "//plugins/passes/$pass:plugins")"
grep -q 'Build completed successfully' "$log" || fail "the traced build failed"
for expected in '/cc1plus"' '/stdlib.h"' '/crti.o"'; do
  grep -qF "$expected" "$scratch/trace" || fail "the trace does not show the pinned $expected"
done
[[ -z "$found" ]] || fail "the build touched $found"
echo "None among $(wc -l <"$scratch/trace") traced calls."

step "The same check catches a build that does, and Bazel refuses such a header in any source"
found="$(host_files_of_build //probe:host_compiler //probe:host_header)"
echo "$found"
[[ "$found" == */usr/bin/cc* && "$found" == */usr/include/alloca.h* ]] || fail "the check missed a host's file"
grep -q 'Compiling probe/leak.c failed' "$log" || fail "Bazel accepted the host's header"
step "All holds"
