#!/usr/bin/env bash
# Holds large models' steps to what `tandem opt --explain` counts for them. Lower a limit when a change beats it.
set -euo pipefail
source testing/release/expect.sh
sizes=layers=12,width=768,heads=12,sequence=1024,batch=8,vocabulary=50257

# Usage: expect_lean MEGABYTES LAUNCHES ARGUMENT...
expect_lean() {
  expect 0 'decomposed ops: 0' ./tandem opt "${@:3}" --device cuda -O --explain
  local megabytes launches
  read -r megabytes _ launches _ < <(grep ' in all$' <<<"$output")
  ((${megabytes%.*} <= $1 && launches <= $2)) || fail "${*:3} moves $megabytes MB in $launches launches"
  if grep -E '  (fused_)?matmul %' <<<"$output" | grep -v 'in multiples of 16 bytes'; then fail "${*:3} has misaligned products"; fi
}

expect_lean 27100 430 "gpt:$sizes" --pass amp
expect_lean 27100 430 "gpt:$sizes,plain_ops=true" --pass amp
expect_lean 32700 548 "llama:$sizes" --pass amp
expect 0 'decomposed ops: 0' ./tandem opt llama:layers=1,width=256,sequence=256 --mesh cp=2 --device cuda -O --pass amp --explain

# The weights are bfloat16 from the start.
./tandem opt "gpt:$sizes" | sed 's/f32/bf16/g; s/\[batch,/[8,/g' >"$TEST_TMPDIR/narrow.tdm"
expect_lean 22400 288 "$TEST_TMPDIR/narrow.tdm"
[[ "$output" == *' 12  fused_attention_grad'* && "$output" == *' 24  fused_norm_grad'* && "$output" != *'third sweep'* ]] ||
  fail "the bfloat16 model lacks a fusion: $output"

# Without the passes, it shows what is slow.
expect 0 'in multiples of 2 bytes' ./tandem opt "gpt:$sizes" --device cuda --pass amp --explain
expect 0 'attention %*: its kernel takes f16 and bf16, not f32' ./tandem opt gpt --device cuda --explain
