#!/usr/bin/env bash
# Usage: run [--list] [PART...]
# Runs Tandem's GPU tests and benchmarks, goes on past failures, and prints one table. A PART is smoke, suites, passes,
# bandwidth, gpt or sanitizer, or a pattern for the names in --list, such as '*nccl*'. By default all parts run.
#
# It needs CUDA 13 and NCCL 2.27 or later. It looks for them on LD_LIBRARY_PATH, in the wheels of PYTHON (python3 by
# default), in CUDA_HOME and /usr/local/cuda, and where the system has them. It looks for compute-sanitizer likewise.
# The table, the logs and the profiles go to LOGS, by default a new folder.
# It ends after about LIMIT seconds (510), and runs JOBS tests at a time (a quarter of the cores, at most 4).
# Exit status: 0 if nothing failed or was left out, 1 if something did, 2 for bad usage, 3 without a GPU.
set -uo pipefail
here="$(cd "$(dirname "$(readlink -f "$0")")" && pwd)"
python="${PYTHON:-python3}"
limit="${LIMIT:-510}"
jobs="${JOBS:-$(($(nproc) < 8 ? 1 : $(nproc) < 16 ? 2 : 4))}"
# One command may take this many seconds, so that a hang leaves time for the others.
longest=240

# Each line of the index has a kind, a name and a program. The kind of a test is its part. Other programs are tools.
program_of() { awk -v name="$1" '$2 == name { print $3 }' "$here/index"; }

# Prints the part and the name of everything that can be run, in the order of running.
list_all() {
  printf 'smoke smoke.%s\n' step one_rank two_ranks
  awk '$1 != "tools" { print $1, $2 }' "$here/index"
  printf '%s\n' "bandwidth bandwidth" "gpt gpt"
  printf 'sanitizer sanitizer.%s\n' {memcheck,racecheck,synccheck}.{cuda.kernels,ops.ops}
}

usage() { sed -n '2,/^set /s/^# \?//p' "$here/run"; }

is_chosen() {
  local pattern
  for pattern in "${patterns[@]}"; do
    # shellcheck disable=SC2053
    [[ "$1" == $pattern || "$2" == $pattern ]] && return 0
  done
  return 1
}

# Usage: in_wheels PATTERN. Prints the paths in NVIDIA's wheels that match.
in_wheels() {
  "$python" -c 'import glob, sys; print(*(d for p in sys.path if p for d in glob.glob(p + sys.argv[1])), sep="\n")' \
    "/nvidia/*/$1" 2>/dev/null
}

# Prints the folders that may hold NVIDIA's libraries.
find_libraries() {
  printenv LD_LIBRARY_PATH
  in_wheels lib
  printf '%s\n' ${CUDA_HOME:+"$CUDA_HOME/lib64" "$CUDA_HOME/lib"} /usr/local/cuda-13*/lib64 /usr/local/cuda/lib64
}

# Prints the path of compute-sanitizer, if it is installed.
find_sanitizer() {
  local folders
  folders="$({ in_wheels bin; printf '%s\n' ${CUDA_HOME:+"$CUDA_HOME/bin"} /usr/local/cuda{-13*,}/bin; } | grep . | paste -sd :)"
  PATH="$PATH:$folders" command -v compute-sanitizer
}

# Usage: row NAME RESULT SECONDS DETAIL
row() { printf '%s\t%s\t%s\t%s\n' "$@" >>"$logs/rows"; }

# Usage: limited NAME END COMMAND...
# Runs the command, with its output in NAME's log, until second END at the latest. Adds a row if it does not succeed.
limited() {
  local name="$1" left=$(($2 - SECONDS)) start=$SECONDS status
  shift 2
  if ((left < 2)); then
    row "$name" "NOT RUN" 0 "no time was left; run it alone"
    return 1
  fi
  timeout --kill-after=5 $((left < longest ? left : longest)) "$@" >"$logs/$name.log" 2>&1 </dev/null
  status=$?
  ((status == 0)) && return 0
  row "$name" "$( ((status == 124 || status == 137)) && echo TIMEOUT || echo FAILED)" $((SECONDS - start)) \
    "$({ grep -m 1 -E 'FAILED|error|^different' "$logs/$name.log" || tail -n 1 "$logs/$name.log"; } | tr '\t' ' ' | cut -c 1-90)"
  return 1
}

# Usage: within PROGRAM_NAME NAME END [ARGUMENT...]
# As `limited`, for a program of the index, in the surroundings that Bazel would give it. The program runs under the
# command in the array `wrapper`. What it keeps of a failure, such as its ranks' logs, stays in NAME.outputs.
wrapper=()
within() (
  local program="$1" name="$2" end="$3"
  shift 3
  export RUNFILES_DIR="$here/programs/$program" LD_LIBRARY_PATH="$library_path" TEST_TMPDIR
  export TEST_UNDECLARED_OUTPUTS_DIR="$logs/$name.outputs"
  TEST_TMPDIR="$(mktemp -d)"
  mkdir -p "$TEST_UNDECLARED_OUTPUTS_DIR"
  trap 'rm -rf "$TEST_TMPDIR"; rmdir --ignore-fail-on-non-empty "$TEST_UNDECLARED_OUTPUTS_DIR"' EXIT
  cd "$RUNFILES_DIR/tandem" && limited "$name" "$end" "${wrapper[@]}" "./$(program_of "$program")" "$@"
)

# Prints the 32-bit words of a .safetensors file's tensors, as floats, one a line.
words_of() { od -An -v -tf4 -w4 -j $((8 + $(od -An -tu8 -N8 "$1"))) "$1"; }

# Usage: compare_tensors CPU_FILE GPU_FILE. Says how far two files of float32 are apart, and fails beyond rounding.
compare_tensors() {
  paste <(words_of "$1") <(words_of "$2") | awk '
    function abs(x) { return x < 0 ? -x : x }
    $1 "" != $2 "" {
      if (NF != 2 || /nan|inf/ || abs($1 - $2) > 1e-6 + 1e-4 * abs($1)) ++wrong
      else if (abs($1 - $2) > largest) largest = abs($1 - $2)
    }
    END {
      if (wrong > 0 || NR == 0) { printf "%d of %d values differ from those of the CPU", wrong, NR; exit 1 }
      printf "%d values are within %.1g of those of the CPU", NR, largest
    }'
}

# After one step, the momentum is the gradient. So the saved variables show the whole step.
smoke_step() {
  local start=$SECONDS detail result=passed
  local step=(run "gpt:size=tiny,optimizer=momentum" --ranks 1 -O --seed 1)
  local cpu="$logs/$1.cpu.safetensors" gpu="$logs/$1.safetensors"
  within tandem "$1.cpu" "$smoke_end" "${step[@]}" --device cpu --save "$cpu" || return
  TANDEM_TF32=0 within tandem "$1" "$smoke_end" "${step[@]}" --device cuda --save "$gpu" --profile "$logs/$1.profile" || return
  detail="$(compare_tensors "$cpu" "$gpu")" && rm "$cpu" "$gpu" || result=FAILED
  row "$1" $result $((SECONDS - start)) "$detail"
}

# Usage: smoke_check NAME FLAG...
smoke_check() {
  local start=$SECONDS
  within tandem "$1" "$smoke_end" check gpt:size=tiny,layers=1 "${@:2}" --device cuda --seed 1 --situations given \
    --shrink 0 --timeout 30 --profile "$logs/$1.profile" && row "$1" passed $((SECONDS - start)) same
}

run_smoke() {
  case "$1" in
    smoke.step) smoke_step "$1" ;;
    smoke.one_rank) smoke_check "$1" --ranks 1 -O ;;
    smoke.two_ranks) smoke_check "$1" --ranks 2 --share-gpus --pass fuse_all_reduce ;;
  esac
}

# Usage: run_test PROGRAM_NAME NAME END [ARGUMENT...]
run_test() {
  local start=$SECONDS
  within "$@" || return
  row "$2" passed $((SECONDS - start)) "$(grep -m 1 -oE 'PASSED  \] [0-9]+ tests?' "$logs/$2.log" | cut -c 11-)"
}

run_suites() { run_test "$1" "$1" "$tests_end"; }

run_passes() {
  local profile=(--profile "$logs/$1.profile")
  # A static check runs nothing, so it has no profile.
  if grep -q "'--static'" "$here/files/$(program_of "$1")"; then profile=(); fi
  run_test "$1" "$1" "$tests_end" "${profile[@]}"
}

# The name is sanitizer.TOOL.SUITE. The suites provoke errors of CUDA's API on purpose, so those are not reported.
run_sanitizer() {
  local tool suite
  IFS=. read -r _ tool suite <<<"$1"
  if [[ -z "$sanitizer" ]]; then
    row "$1" skipped 0 "compute-sanitizer is not installed"
    return
  fi
  local wrapper=("$sanitizer" --tool "$tool" --error-exitcode 1 --target-processes all --report-api-errors no)
  longest=$limit run_test "${suite}_gpu_test" "$1" "$limit"
}

run_bandwidth() {
  within bandwidth bandwidth "$limit"
  grep -sP '^\S+\t' "$logs/bandwidth.log" | while IFS=$'\t' read -r op result detail; do
    row "bandwidth.$op" "$result" "" "$detail"
  done
}

# GPT-2 small.
layers=12 width=768 heads=12 vocabulary=50257 sequence="${SEQUENCE:-1024}" batch="${BATCH:-8}"
warm_up=5 steps=15

# Prints the median of the steps after the warm-up, in milliseconds.
median_step() {
  tr -d ' \n' <"$1" | grep -o '"step_seconds":\[[^]]*' | cut -d '[' -f 2 | tr , '\n' | tail -n +$((warm_up + 1)) |
    sort -g | awk '{ all[NR] = $1 } END { printf "%.2f", 1000 * all[int((NR + 1) / 2)] }'
}

# Usage: report_step NAME START. Adds the row of a step that was timed, with its speed against PyTorch's eager mode.
report_step() {
  local eager="$logs/gpt.eager.${1##*.}.json" ms
  ms="$(median_step "$logs/$1.json")"
  row "$1" measured $((SECONDS - $2)) "$ms ms a step$([[ -s "$eager" ]] &&
    awk -v ours="$ms" -v theirs="$(median_step "$eager")" 'BEGIN { printf ", %.2f times the speed of eager", theirs / ours }')"
}

time_torch() {
  local name="gpt.$1.$2" start=$SECONDS
  if ! "$python" -c 'import importlib.util as u, sys; sys.exit(u.find_spec("torch") is None)' 2>/dev/null; then
    row "$name" skipped 0 "$python has no PyTorch"
    return
  fi
  limited "$name" "$limit" \
    "$python" "$here/files/testing/gpu/torch_step.py" "$1" "$2" "$logs/$name.json" --steps $steps --layers $layers \
    --width $width --heads $heads --vocabulary $vocabulary --sequence "$sequence" --batch "$batch" &&
    report_step "$name" $start
}

time_tandem() {
  local name="gpt.tandem.$1" start=$SECONDS
  local run=(run --device cuda --ranks 1 -O "${@:2}" --seed 1
    "gpt:layers=$layers,width=$width,heads=$heads,vocabulary=$vocabulary,sequence=$sequence,batch=$batch")
  within tandem "$name" "$limit" "${run[@]}" --steps $steps --json "$logs/$name.json" || return
  report_step "$name" $start
  # A profile launches the kernels one by one, so it has a run of its own, and leaves out the step that loads them.
  within tandem "$name.profile" "$limit" "${run[@]}" --steps 3 --profile "$logs/$name.profile" --profile-steps 2:3
}

run_gpt() {
  time_torch eager float32
  time_torch eager bfloat16
  time_tandem float32
  time_tandem bfloat16 --pass amp
  time_torch compile bfloat16
}

patterns=()
list=false
for argument in "$@"; do
  case "$argument" in
    --list) list=true ;;
    -h | --help) usage && exit 0 ;;
    *) patterns+=("$argument") ;;
  esac
done
((${#patterns[@]} > 0)) || patterns=('*')

chosen=()
while read -r part name; do
  if is_chosen "$part" "$name"; then chosen+=("$part $name"); fi
done < <(list_all)
if ((${#chosen[@]} == 0)); then
  echo "Nothing is called ${patterns[*]}. See run --list and run --help." >&2
  exit 2
fi
if $list; then
  printf '%s\n' "${chosen[@]}"
  exit 0
fi

gpus="$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null)" || gpus=
if [[ -z "$gpus" ]]; then
  echo "Nothing was run: nvidia-smi lists no GPU on this machine." >&2
  exit 3
fi
library_path="$(find_libraries | grep . | paste -sd :)"
sanitizer="$(find_sanitizer)"
logs="${LOGS:-$(mktemp -d -t tandem-gpu.XXXXXX)}"
mkdir -p "$logs" && logs="$(cd "$logs" && pwd)" && : >"$logs/rows" || exit 2
rm -f "$logs"/gpt.*.json
echo "$gpus"
echo "The logs and profiles go to $logs"

# Usage: run_parts JOBS PART... Runs what is chosen of these parts, JOBS at a time.
run_parts() {
  local at_once="$1" line part name rows_before
  rows_before="$(wc -l <"$logs/rows")"
  for line in "${chosen[@]}"; do
    read -r part name <<<"$line"
    [[ " ${*:2} " == *" $part "* ]] || continue
    while (($(jobs -rp | wc -l) >= at_once)); do wait -n; done
    "run_$part" "$name" &
  done
  wait
  ((at_once > 1)) || return 0
  { head -n "$rows_before" "$logs/rows" && tail -n +$((rows_before + 1)) "$logs/rows" | sort; } >"$logs/sorted"
  mv "$logs/sorted" "$logs/rows"
}

# A command that is out of time has 5 s to end, and the first part is to take under a minute with those.
smoke_end=$((SECONDS + 54 < limit ? SECONDS + 54 : limit))
run_parts 1 smoke
# These first results show at once, since the rest takes minutes.
awk -F '\t' '{ print $1 ": " $2 " in " $3 " s, " $4 }' "$logs/rows"

# The benchmarks have the GPU to themselves. The tests leave time for them and for the sanitizer.
tests_end=$limit
if [[ " ${chosen[*]}" =~ \ (bandwidth|gpt|sanitizer)\  ]]; then tests_end=$((limit * 3 / 5)); fi
run_parts "$jobs" suites passes
run_parts 1 bandwidth gpt
run_parts "$jobs" sanitizer

awk -F '\t' -v seconds=$SECONDS '
  NR == FNR { if (length($1) > width) width = length($1); next }
  FNR == 1 { format = "%-" width "s  %-8s  %7s  %s\n"; printf "\n" format, "name", "result", "seconds", "detail" }
  { printf format, $1, $2, $3, $4; bad += $2 ~ /FAILED|TIMEOUT|NOT RUN/ }
  END { printf "\n%d of %d rows failed or were not run, in %d s.\n", bad, FNR, seconds; exit bad > 0 }
' "$logs/rows" "$logs/rows" | tee "$logs/table.txt"
