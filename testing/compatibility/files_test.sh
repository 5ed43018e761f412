#!/usr/bin/env bash
# Usage: files_test.sh TANDEM NEWER_PLUGIN
# Version 1's files give their results, and a newer major version's are refused. Every number is exact in float32.
set -euo pipefail
source testing/release/expect.sh
tandem="$1"
samples=testing/compatibility/v1/samples
export TMPDIR="$TEST_TMPDIR"
train=(--train loss --optimizer 'momentum:lr=0.125,momentum=0.5')

for model in "$samples"/model.{tdm,tdmb}; do
  expect 0 $'seed 7\nstep 0: loss = 320,*step 1: loss = 180,*step 2: loss = 61.25,' \
    env -u SEED "$tandem" run "$model" "${train[@]}" --steps 3
done
expect 0 '' "$tandem" opt "$samples/model.tdmb" --expect "$samples/model.tdm"

# It was saved after two steps. The second loss here needs its momentum too.
expect 0 'loss = 61.25,*loss = 9.453125,' \
  "$tandem" run "$samples/model.tdm" "${train[@]}" --load "$samples/checkpoint.safetensors" --steps 2

# In version 1, what a rank received was a constant. Today's meaning would give 6.
for model in "$samples"/message.{tdm,tdmb}; do
  expect 0 'no gradient passes*dx = 3,' "$tandem" run "$model"
done

expect 2 'ABI version 2, but this Tandem has version 1; upgrade Tandem' "$tandem" plugins --plugin "$2"

echo 'tandem 3 ~ a syntax that is yet to come' >"$TMPDIR/newer.tdm"
LC_ALL=C sed '1,2s/tandem\x10\x01/tandem\x10\x03/' "$samples/model.tdmb" >"$TMPDIR/newer.tdmb"
expect 2 'newer.tdm*version 3, but this Tandem reads up to version 2; upgrade' "$tandem" run "$TMPDIR/newer.tdm"
expect 2 'newer.tdmb*version 3, but this Tandem reads up to version 2; upgrade' "$tandem" run "$TMPDIR/newer.tdmb"

expect 0 '' "$tandem" run "$samples/model.tdm" --save "$TMPDIR/newer.safetensors"
LC_ALL=C sed -i 's/"tandem.format":"1"/"tandem.format":"2"/' "$TMPDIR/newer.safetensors"
expect 2 'newer.safetensors has checkpoint format 2, but this Tandem reads format 1; upgrade Tandem' \
  "$tandem" run "$samples/model.tdm" --load "$TMPDIR/newer.safetensors"

mkdir "$TMPDIR/newer"
echo '{"format": 2}' >"$TMPDIR/newer/reproduction.json"
expect 2 'format 2, but this Tandem reads format 1; upgrade Tandem' "$tandem" replay "$TMPDIR/newer"
