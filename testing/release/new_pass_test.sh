#!/usr/bin/env bash
# Usage: new_pass_test.sh TANDEM MY_PASS_PLUGIN
# What `tandem new-pass` writes and refuses. run.sh builds the project.
set -euo pipefail
source testing/release/expect.sh
tandem="$PWD/$1"
with_pass=(--plugin "$PWD/$2" --pass my_pass)
mkdir "$TEST_TMPDIR/work"
cd "$TEST_TMPDIR/work"

expect 0 $'tandem 1.*.*\nABI version 1\nformat versions: .tdm 2, .tdmb 2, checkpoint 1, reproduction folder 1' "$tandem" --version

for name in '' . _x 1x 'a b' a:b a,b 'a"b' naïve "$(printf 'x%.0s' {1..101})"; do
  expect 2 'cannot name a pass: start with a letter' "$tandem" new-pass "$name"
done
for name in a/b ../x /x; do expect 2 'is a path' "$tandem" new-pass "$name"; done
expect 2 'NAME is required' "$tandem" new-pass
expect 2 "there is a pass called 'differentiate' already*acme.differentiate" "$tandem" new-pass differentiate
expect 2 "there is a plugin called 'zoo' already" "$tandem" new-pass zoo
expect 2 'the project has a file called WORKSPACE' "$tandem" new-pass WORKSPACE
expect 2 'cannot write big/*: File too large' bash -c 'ulimit -f 0; exec "$@"' - "$tandem" new-pass big
[[ -z "$(ls -A)" ]] || fail "a refusal left $(ls -A) behind"

mkdir folder
echo mine | tee file >folder/folder.cc
ln -s nowhere link
for name in folder file link; do expect 2 "'$name' exists already" "$tandem" new-pass $name; done
[[ "$(cat file folder/*)" == $'mine\nmine' && -L link && ! -e nowhere ]] || fail 'what existed was changed'

expect 0 'c++ -std=c++17 -shared -fPIC -I * acme.fuse/acme.fuse.cc -o acme.fuse/acme.fuse.so' \
  "$tandem" new-pass acme.fuse --git-url folder
expect 0 'pass.name = "acme.fuse";' cat acme.fuse/acme.fuse.cc
expect 0 "remote = \"$(pwd -P)/folder\"" cat acme.fuse/WORKSPACE
expect 0 "remote = \"$(pwd -P)/folder\"" cat acme.fuse/MODULE.bazel
expect 0 '' ls acme.fuse/{.bazelrc,.bazelversion,.gitignore,BUILD.bazel,CMakeLists.txt,README.md}
expect 1 '' grep -r my_pass acme.fuse
(($(wc -l <acme.fuse/acme.fuse.cc) < 30)) || fail 'the pass has 30 lines or more'

cd acme.fuse
expect 0 'same: ' "$tandem" check gpt:size=tiny --ranks 2 "${with_pass[@]}"
expect 0 '' "$tandem" opt before.tdm "${with_pass[@]}" --expect after.tdm
expect 1 $'is not that of before.tdm*\n-*squeeze*\n+*reshape' "$tandem" opt before.tdm "${with_pass[@]}" --expect before.tdm
# Names do not count, not even those that the comparison gives out itself. Attributes do.
sed 's/%x/%v.1/; s/%y/%v.0/' after.tdm >renamed.tdm
expect 0 '' "$tandem" opt before.tdm "${with_pass[@]}" --expect renamed.tdm
sed 's/axis = 0/axis = 1/' after.tdm >other.tdm
expect 1 'axis = 1' "$tandem" opt before.tdm "${with_pass[@]}" --expect other.tdm
expect 2 'cannot read absent.tdm' "$tandem" opt before.tdm "${with_pass[@]}" --expect absent.tdm
expect 2 'not both' "$tandem" opt before.tdm --expect after.tdm -o out.tdm
