#!/usr/bin/env bash
# Usage: plugins_test.sh TANDEM PLUGIN C_PLUGIN EMBEDDING
# The last three are builds of the sources in v1/. Every number here is exact in float32.
set -euo pipefail
here="$(dirname "$0")"
# shellcheck source=testing/release/expect.sh
source "$here/../release/expect.sh"
tandem="$1"
plugins=(--plugin "$2" --plugin "$3")
model="$here/v1/samples/plugin_ops.tdm"
export TMPDIR="$TEST_TMPDIR"

results=$'doubled: f32\\[4] = 2 2 4 8\nshare: f32\\[4] = 0.125 0.125 0.25 0.5\n'
results+='slope: f32\[4] = 0.02734375 0.02734375 0.01171875 -0.01953125'
expect 0 "$results" "$tandem" run "$model" "${plugins[@]}" --threads 2
expect 0 "$results" "$tandem" run "$model" "${plugins[@]}" --pass v1.neg_to_scale --pass v1.twice_to_add
split=(--pass v1.twice_to_add --ranks 2 --shard 'x=dp' --shard 'share=dp')
expect 0 "$results" "$tandem" run "$model" "${plugins[@]}" "${split[@]}"
expect 0 '= add(*= scale(*= all_reduce(' "$tandem" opt "$model" "${plugins[@]}" "${split[@]}" --pass v1.neg_to_scale --rank 0
[[ "$output" != *'= v1.share('* ]] || fail "the distributed implementation was not used: $output"

# Errors cross the boundary from a self-check, a type rule in each language, and a kernel.
expect 2 'version 1 refuses a factor of 0' "$tandem" opt "$model" "${plugins[@]}" --pass v1.neg_to_scale:factor=0
edited() { sed "$2" "$model" >"$TMPDIR/edited.tdm" && "$tandem" "$1" "$TMPDIR/edited.tdm" "${plugins[@]}"; }
expect 2 'version 1 wants a vector' edited opt 's/f32\[4\]/f32[2,2]/g'
expect 2 'version 1 wants one operand' edited opt 's/v1.twice(%x)/v1.twice()/'
expect 1 'version 1 cannot share out nothing' edited run 's/4\.0/-4.0/'

# The folder lacks its copy of the plugin, for which the one that is given stands in.
expect 1 'different: *0.54242903 without the passes, -1.08485806 with*pass: v1.neg_to_scale' \
  "$tandem" replay "$here/v1/samples/reproduction" "${plugins[@]}"

expect 0 $'changed by v1.neg_to_scale\nloss 320\nloss 80\nloss 20\nw \\[7,14]\n*no_such_op' "$4" "$2"
