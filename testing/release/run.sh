#!/usr/bin/env bash
# Usage: run.sh [--full] [PART...]
# Builds the archive, and uses it as an outside team would, in a scratch folder. The parts are all of:
#   archive      It runs where there is nothing else but glibc, and has the licence of every library in it.
#   compiler     The commands that `tandem new-pass` prints give a verdict, and another once the pass is broken.
#   cmake        The same project, and programs that embed Tandem and its checker, build and pass under CMake.
#   hosts        Plugins and programs built by GCC 12 and Clang 14 work with the core.
#   old_headers  So do those built against the first release's headers, which come from git's history.
#   workspace    The same project takes Tandem from a git URL in WORKSPACE, builds its plugin and analyses its tests.
#   bzlmod       The same, from MODULE.bazel.
# With --full, the last two run those tests too, and so each compiles all of Tandem.
set -euo pipefail
checkout="$(cd "$(dirname "$0")/../.." && pwd)"
# shellcheck source=testing/release/expect.sh
source "$checkout/testing/release/expect.sh"
# shellcheck source=testing/release/snapshot.sh
source "$checkout/testing/release/snapshot.sh"

require() {
  for tool; do command -v "$tool" >/dev/null || fail "this test needs $tool on the PATH"; done
}

# Usage: break_pass FILE
# The program stays valid, but every squeezed tensor changes its sign.
break_pass() {
  sed -i 's/Reshape(op.operand(0), shape)/Reshape(tandem::Build("neg", op.operand(0)).result(), shape)/' "$1"
}

test_archive() {
  require unshare chroot ldd
  expect 0 '' unshare --user --map-root-user --mount true

  for library in "$prefix"/lib/*.so*; do
    name="lib/${library##*/}"
    [[ "$name" != lib/libtandem*.so ]] || continue
    package="$(awk -v name="$name:" '$1 == name { print $2 }' "$prefix/share/licenses/INDEX")"
    expect 0 '' grep -rqiE 'copyright|licen[cs]e' --exclude=PACKAGE "$prefix/share/licenses/${package:-none for $name}"
  done

  mkdir -p root/{dev,lib,lib64,opt,proc,tmp}
  glibc="$(ldd /bin/sh | awk '$1 == "libc.so.6" { print $3 }')"
  cp "${glibc%/*}"/lib{c.so.6,dl.so.2,m.so.6,pthread.so.0,rt.so.1,util.so.1} root/lib
  cp /lib64/ld-linux-x86-64.so.2 root/lib64
  # shellcheck disable=SC2329
  alone() {
    # shellcheck disable=SC2016
    unshare --user --map-root-user --mount sh -c 'mount --rbind /dev root/dev && mount --rbind /proc root/proc &&
      mount --bind "$0" root/opt && exec env -i "$(command -v chroot)" root /opt/bin/tandem "$@"' "$prefix" "$@"
  }
  expect 0 'ABI version 1' alone --version
  expect 0 'same: ' alone check gpt:size=tiny --ranks 2 -O
  expect 0 'plugins/mpi/mpi.so' alone plugins
  [[ "$output" == *plugins/onnx/onnx.so* && "$output" != *warning:* ]] || fail "a plugin does not load: $output"

  mkdir full
  # shellcheck disable=SC2016
  expect 2 'No space left on device' unshare --user --map-root-user --mount sh -c \
    'mount -t tmpfs -o size=12k none full && cd full && { "$0" new-pass big; status=$?; ls -A | grep . || exit $status; }' "$tandem"
}

test_compiler() {
  require c++
  expect 0 '' "$tandem" new-pass acme.first
  commands="$(grep '^  ' <<<"$output")"
  TIMEFORMAT='Compiling and checking took %R s; CPU time: %U s user, %S s system'
  time expect 0 'same: ' bash -ec "$commands"
  expect 0 '' "$tandem" opt acme.first/before.tdm --plugin acme.first/acme.first.so --pass acme.first \
    --expect acme.first/after.tdm
  break_pass acme.first/acme.first.cc
  echo 'With the pass broken, and the fault traced and shrunk:'
  time expect 1 'different: *pass: acme.first' bash -ec "$commands"
}

test_cmake() {
  require cmake ctest
  # CMake keeps this name for a target of its own.
  expect 0 '' "$tandem" new-pass test
  expect 0 '' cmake -S test -B test/build -DCMAKE_PREFIX_PATH="$prefix"
  expect 0 '' cmake --build test/build
  expect 0 '0 tests failed out of 2' ctest --test-dir test/build --output-on-failure
  break_pass test/test.cc
  expect 0 '' cmake --build test/build
  expect 8 '2 tests failed out of 2' ctest --test-dir test/build

  cp -r "$checkout/examples/embedding" .
  PATH="$prefix/bin:$PATH" expect 0 '' cmake -S embedding -B embedding/build
  expect 0 '' cmake --build embedding/build
  expect 0 '' embedding/train_test.sh embedding/build/train
  sed -i 's/Tandem 1/Tandem 2/' embedding/CMakeLists.txt
  expect 1 'requested version "2"' cmake embedding/build

  cp -r "$checkout/examples/check" .
  expect 0 '' cmake -S check -B check/build -DCMAKE_PREFIX_PATH="$prefix"
  expect 0 '' cmake --build check/build
  expect 0 'same' check/build/check_pass fuse_all_reduce
}

# Usage: build_and_run_v1_sources FOLDER C_COMPILER CXX_COMPILER COMPILER_FLAG...
build_and_run_v1_sources() {
  local folder="$PWD/$1" cc="$2" cxx="$3" flags=("${@:4}" -Wall -Wextra -Werror)
  local sources="$checkout/testing/compatibility/v1" libs
  # pkg-config escapes the space in the prefix.
  # shellcheck disable=SC2162
  read -a libs <<<"$(pkg-config --libs tandem)"
  mkdir -p "$folder"
  expect 0 '' "$cc" -std=c99 -shared -fPIC "${flags[@]}" "$sources/c_plugin.c" -o "$folder/c_plugin.so"
  expect 0 '' "$cxx" -std=c++17 -shared -fPIC "${flags[@]}" "$sources/plugin.cc" -o "$folder/plugin.so"
  expect 0 '' "$cxx" -std=c++17 "${flags[@]}" "$sources/embedding.cc" "${libs[@]}" -o "$folder/embedding"
  TEST_TMPDIR="$folder" expect 0 '' "$sources/../plugins_test.sh" "$tandem" "$folder"/{plugin.so,c_plugin.so,embedding}
}

test_hosts() {
  require gcc-12 g++-12 clang-14 clang++-14 pkg-config
  expect 0 "tandem $(pkg-config --modversion tandem)"$'\n' "$tandem" --version
  # shellcheck disable=SC2162
  read -a cflags <<<"$(pkg-config --cflags tandem)"
  build_and_run_v1_sources gcc gcc-12 g++-12 "${cflags[@]}"
  build_and_run_v1_sources clang clang-14 clang++-14 "${cflags[@]}"
}

test_old_headers() {
  require git cc c++ pkg-config
  local release=845bb0b
  git -C "$checkout" cat-file -e "$release^{commit}" || fail "this test needs the commit $release; run git fetch --unshallow"
  git -C "$checkout" archive "$release" '*include/tandem/*' | tar -x
  # That commit has its own headers, and a copy of still older ones.
  mkdir -p oldest released
  mv testing/compatibility/v1/include oldest
  find . -path ./oldest -prune -o -path ./released -prune -o -name include -print0 | xargs -0 cp -R --target-directory=released
  for headers in oldest released; do
    cp -R "$prefix/include/dlpack" "$headers/include"
    build_and_run_v1_sources "$headers" cc c++ -I "$headers/include"
  done
}

# Makes a project that takes Tandem from a local git URL, and goes into it.
enter_bazel_project() {
  require git
  snapshot_repository "$checkout" "$PWD/tandem.git"

  expect 0 '' "$tandem" new-pass acme.third --git-url "file://$PWD/tandem.git"
  cd acme.third
  bazel="$checkout/tools/bazel"
  trap '"$bazel" clean --expunge 2>/dev/null' EXIT
  # The examples use the other macros, and the fixture.
  cp -r "$checkout/examples" .
  # This one is for pytest, and its BUILD file is only for Tandem's own CI.
  rm -r examples/torch
  sed -i 's|"//|"@tandem//|' examples/*/BUILD.bazel
  # The macros take Bazel's usual attributes, and leave the package's other names free.
  cat >>BUILD.bazel <<'END'
tandem_plugin(name = "usual", srcs = ["acme.third.cc"], data = ["after.tdm"], defines = ["A"], linkopts = ["-lm"])
tandem_ir_test(name = "usual_ir", model = "after.tdm", expect = "after.tdm", passes = ["dce"], data = ["before.tdm"])
tandem_pass_test(name = "usual_on_off", model = "mlp", optimize = True, env = {"SEED": "2"})
test_suite(name = "pass_tests")
END
}

build_and_test_bazel_project() {
  expect 0 '' "$bazel" build --config=ci --nobuild //...
  expect 0 '' "$bazel" build --config=ci //:acme.third
  expect 0 'same: ' "$tandem" check gpt:size=tiny --plugin bazel-bin/acme.third.so --pass acme.third
  if $full; then
    expect 0 '//:acme.third_ir_test *PASSED*//:acme.third_on_off_test *PASSED' "$bazel" test --config=ci //...
    break_pass acme.third.cc
    expect 3 '2 fail locally' "$bazel" test --config=ci //...
  fi
}

test_workspace() {
  enter_bazel_project
  build_and_test_bazel_project

  # A rule set that the workspace has declared stays its own.
  mkdir ../own
  touch ../own/WORKSPACE
  echo 'filegroup(name = "own")' >../own/BUILD
  sed -i 's|^tandem_dependencies()|&\nlocal_repository(name = "rules_python", path = "../own")|' WORKSPACE
  expect 0 '@rules_python//:own' "$bazel" query @rules_python//:own
}

test_bzlmod() {
  enter_bazel_project
  rm WORKSPACE
  # One of the examples has a shell test.
  echo 'bazel_dep(name = "rules_shell", version = "0.2.0")' >>MODULE.bazel
  "$checkout/testing/release/local_registry.sh" ../registry "$(cd "$checkout" && tools/bazel info install_base)"
  echo "common --config=bzlmod --registry=file://$(realpath ../registry)" >>.bazelrc
  build_and_test_bazel_project
}

full=false
if [[ "${1:-}" == --full ]]; then
  full=true
  shift
fi
(($# > 0)) || set -- archive compiler cmake hosts old_headers workspace bzlmod
for part; do declare -F "test_$part" >/dev/null || fail "no part is called '$part'; see the top of $0"; done

work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
(cd "$checkout" && tools/bazel build --config=ci //:dist)
mkdir "$work/any place"
tar -C "$work/any place" -xzf "$checkout/bazel-bin/tandem.tar.gz"
prefix="$work/any place/tandem"
tandem="$prefix/bin/tandem"
export TMPDIR="$work" PKG_CONFIG_PATH="$prefix/lib/pkgconfig"

for part; do
  echo "=== $part"
  mkdir "$work/$part"
  (
    cd "$work/$part"
    "test_$part"
  )
done
echo "All passed."
