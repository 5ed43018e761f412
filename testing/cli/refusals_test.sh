#!/usr/bin/env bash
# Mistakes in flags, in a zoo model's options and in a program's types get exit status 2, and say what is wrong.
set -euo pipefail
# shellcheck source=testing/release/expect.sh
source testing/release/expect.sh
tandem="$PWD/tandem"
unset BUILD_WORKING_DIRECTORY
cd "$TEST_TMPDIR"

# Usage: refuses PATTERN ARGUMENT...
refuses() { expect 2 "$1" "$tandem" "${@:2}"; }

# Usage: write_model TYPE_OF_X TYPE_OF_Y EXPRESSION
write_model() {
  printf 'tandem 1\nmain {\n%%x = input "x" : %s\n%%y = input "y" : %s\n%%z = %s\noutput "z" %%z\n}\n' "$@" >m.tdm
}

write_model 'f32[4]' 'i32[4]' 'add(%x, %y)'
refuses 'm.tdm:5*different element types; cast one' opt m.tdm
write_model 'f32[1,3,4,4]' 'f32[2,5,1,1]' 'convolution(%x, %y)'
refuses 'm.tdm:5*do not go together in 1 groups' opt m.tdm
write_model 'f32[4]' 'i32[4]' 'scatter(%x, %y, %x) {axis = 0, reduction = "mean"}'
refuses "m.tdm:5*replace, sum, mul, max or min, not 'mean'" opt m.tdm

write_model 'f32[4,2]' 'f32[4,2]' 'add(%x, %y)'
expect 0 'f32?2,2?' "$tandem" opt m.tdm --rank 0 --ranks 2 --shard x=dp,_
refuses "a sharding is NAME=AXIS,_,..., not 'x'" opt m.tdm --ranks 2 --shard x
refuses 'without a mesh; give --mesh or --ranks' opt m.tdm --shard x=dp,_
refuses 'an axis or _ for each of its 2 dimensions' opt m.tdm --ranks 2 --shard x=dp
refuses "no tensor has that name; did you mean 'x'" opt m.tdm --ranks 2 --shard xx=dp,_
refuses "'x'*'tp'" opt m.tdm --rank 0 --ranks 2 --shard x=tp,_
refuses "'x'*'dp'" opt m.tdm --rank 0 --ranks 2 --shard x=dp,dp

refuses "unknown size 'huge'; use tiny" opt gpt:size=huge
refuses "cannot read the text 'absent.txt'" opt gpt:text=absent.txt
refuses "the 4 'heads' must be a multiple of the 3 'kv_heads'" opt llama:heads=4,kv_heads=3
refuses "an even 'width' / 'heads', not 3" opt llama:width=12,heads=4,kv_heads=2
refuses "the model already has 'loss'" opt mlp --loss mse

refuses 'must end in .html, unlike out.txt' check m.tdm --against m.tdm --report out.txt
refuses '--json would overwrite a.html, which is the file of --report' check m.tdm --against m.tdm --report a.html --json a.html
