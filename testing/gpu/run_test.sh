#!/usr/bin/env bash
# Tests the bundle's script with no GPU. Its `tandem` is the real one, on the device `sim`, and its other programs are stubs.
set -uo pipefail
unset BUILD_WORKING_DIRECTORY CUDA_HOME SEED
bundle="$TEST_TMPDIR/bundle" stubs="$TEST_TMPDIR/stubs"
export LOGS="$TEST_TMPDIR/logs" PYTHON=false JOBS=2 PATH="$stubs:$PATH" TMPDIR="$TEST_TMPDIR"
export REAL_RUNFILES="$TEST_SRCDIR" REAL_TANDEM="$PWD/tandem"
mkdir -p "$bundle/files" "$stubs"
install testing/gpu/run.sh "$bundle/run"

# Usage: script FILE <BODY
script() { { echo '#!/usr/bin/env bash' && cat; } >"$1" && chmod +x "$1"; }

# Usage: program KIND NAME <BODY
program() {
  echo "$1 $2 $2" >>"$bundle/index"
  mkdir -p "$bundle/programs/$2"
  ln -s ../../files "$bundle/programs/$2/tandem"
  script "$bundle/files/$2"
}

# SPOIL is a command that damages the file which a run on the GPU has saved.
program tools tandem <<'END'
words=("${@/#cuda/sim}")
words=("${words[@]/#gpt:layers=12,*/gpt:size=tiny,layers=1}")
RUNFILES_DIR="$REAL_RUNFILES" "$REAL_TANDEM" "${words[@]}" || exit
if [[ -n "${SPOIL:-}" && "$*" =~ cuda\ --save\ ([^ ]*) ]]; then file="${BASH_REMATCH[1]}" bash -c "$SPOIL"; fi
END
program tools bandwidth <<<"printf 'copy\tmeasured\t3000 GB/s\n'"
program suites cuda.kernels_gpu_test <<<'echo "[  PASSED  ] 7 tests."'
program suites ops.ops_gpu_test <<<'echo "[  PASSED  ] 9 tests."'
program suites broken <<'END'
touch "$TEST_UNDECLARED_OUTPUTS_DIR/rank-1.log"
echo "[  FAILED  ] ACase"
exit 1
END
program suites hangs <<<'exec sleep 600'
program passes fusion <<<'exec ./tandem check mlp -O --situations given --device cuda "$@"'
program passes static <<<"exec ./tandem check mlp '--static' \"\$@\""

fail() {
  echo "FAILED: $*"
  exit 1
}

# Usage: run STATUS ARGUMENT...
run() {
  rm -rf "$LOGS"
  "$bundle/run" "${@:2}" | tee "$TEST_TMPDIR/output"
  local status=$?
  ((status == $1)) || fail "run ${*:2} exits with $status, not $1"
}
prints() { for line in "$@"; do grep -qE "^$line" "$TEST_TMPDIR/output" || fail "no line is like '$line'"; done; }
leaves() { for file in "$@"; do [[ -e "$LOGS/$file" ]] || fail "there is no $file"; done; }

script "$stubs/nvidia-smi" <<<'exit 9'
run 3 smoke
run 2 nonsense
run 0 --list
[[ "$(cut -d ' ' -f 1 "$TEST_TMPDIR/output" | uniq | xargs)" == "smoke suites passes bandwidth gpt sanitizer" ]] ||
  fail "the parts are in another order"
script "$stubs/nvidia-smi" <<<'echo "Fake GPU, 580.0"'

run 0 gpt passes bandwidth smoke
prints 'smoke.step +passed .* values are within' 'smoke.one_rank +passed' 'smoke.two_ranks +passed' 'fusion +passed' \
  'static +passed' 'bandwidth.copy +measured' 'gpt.tandem.bfloat16 +measured .* ms a step' 'gpt.eager.float32 +skipped'
leaves table.txt smoke.{step,one_rank,two_ranks}.log fusion.log bandwidth.log smoke.step.profile/ops.txt \
  {smoke.one_rank,smoke.two_ranks,fusion}.profile/on/ops.txt gpt.tandem.{float32,bfloat16}.profile/ops.txt

# One value that is 0.5 or NaN fails the step, and so does one that is missing.
for ending in '\x00\x00\x00\x3f' '\x00\x00\xc0\x7f' ''; do
  SPOIL="truncate -s -4 \$file; printf '$ending' >>\$file" run 1 smoke.step
  prints 'smoke.step +FAILED .* 1 of [0-9]+ values differ'
done

JOBS=1 LIMIT=4 run 1 hangs fusion
prints 'hangs +TIMEOUT' 'fusion +NOT RUN'
run 1 broken 'cuda.*'
prints 'broken +FAILED .*ACase' 'cuda.kernels_gpu_test +passed .*7 tests'
leaves broken.outputs/rank-1.log

# The stub finds a race in one suite, and like the real tool lets that pass unless it is given an exit code.
script "$stubs/compute-sanitizer" <<'END'
"${@: -1}" || exit
if [[ "$*" =~ --tool\ racecheck.*--error-exitcode\ ([0-9]+).*ops_gpu_test ]]; then
  echo "========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)"
  exit "${BASH_REMATCH[1]}"
fi
END
run 1 sanitizer
prints 'sanitizer.memcheck.cuda.kernels +passed .*7 tests' 'sanitizer.racecheck.ops.ops +FAILED .*1 hazard' '1 of 6 rows'

# Only a machine without CUDA's own copy can show this.
rm "$stubs/compute-sanitizer"
if ! command -v compute-sanitizer && ! compgen -G '/usr/local/cuda*/bin/compute-sanitizer'; then
  run 0 sanitizer
  prints 'sanitizer.memcheck.ops.ops +skipped'
fi
