#!/usr/bin/env bash
# Usage: run [--list] [PART...]
# Runs Tandem's GPU tests and benchmarks, goes on past failures, and prints one table. A PART is suites, passes,
# bandwidth or gpt, or a pattern for the names of tests, such as '*nccl*'. By default all parts run.
#
# It needs CUDA 13 and NCCL 2.27 or later. It looks for them on LD_LIBRARY_PATH, in the wheels of PYTHON (python3 by
# default), in CUDA_HOME and /usr/local/cuda, and where the system has them. The logs go to LOGS, by default a new folder.
# It ends after about LIMIT seconds (510), and runs JOBS tests at a time (a quarter of the cores, at most 4).
# Exit status: 0 if nothing failed or was left out, 1 if something did, 2 for bad usage, 3 without a GPU.
set -uo pipefail
here="$(cd "$(dirname "$(readlink -f "$0")")" && pwd)"
python="${PYTHON:-python3}"
limit="${LIMIT:-510}"
jobs="${JOBS:-$(($(nproc) < 8 ? 1 : $(nproc) < 16 ? 2 : 4))}"

# Each line of the index has a part, a name and a program.
mapfile -t index <"$here/index"

usage() { sed -n '2,/^set /s/^# \?//p' "$here/run"; }

is_chosen() {
  local pattern
  for pattern in "${patterns[@]}"; do
    # shellcheck disable=SC2053
    [[ "$1" == $pattern || "$2" == $pattern ]] && return 0
  done
  return 1
}

# Prints the folders that may hold NVIDIA's libraries.
find_libraries() {
  printenv LD_LIBRARY_PATH
  "$python" -c 'import glob, sys; print(*(d for p in sys.path if p for d in glob.glob(p + "/nvidia/*/lib")), sep="\n")' \
    2>/dev/null
  printf '%s\n' ${CUDA_HOME:+"$CUDA_HOME/lib64" "$CUDA_HOME/lib"} /usr/local/cuda-13*/lib64 /usr/local/cuda/lib64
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
  timeout --kill-after=5 $((left < 240 ? left : 240)) "$@" >"$logs/$name.log" 2>&1 </dev/null
  status=$?
  ((status == 0)) && return 0
  row "$name" "$( ((status == 124 || status == 137)) && echo TIMEOUT || echo FAILED)" $((SECONDS - start)) \
    "$({ grep -m 1 -E 'FAILED|error' "$logs/$name.log" || tail -n 1 "$logs/$name.log"; } | tr '\t' ' ' | cut -c 1-90)"
  return 1
}

# Usage: within PROGRAM_NAME NAME END [ARGUMENT...]
# As `limited`, for a program of the index, in the surroundings that Bazel would give it.
within() (
  local program="$1" name="$2" end="$3"
  shift 3
  export RUNFILES_DIR="$here/programs/$program" LD_LIBRARY_PATH="$library_path" TEST_TMPDIR
  TEST_TMPDIR="$(mktemp -d)"
  trap 'rm -rf "$TEST_TMPDIR"' EXIT
  cd "$RUNFILES_DIR/tandem" && limited "$name" "$end" "$(awk -v name="$program" '$2 == name { print "./" $3 }' "$here/index")" "$@"
)

run_test() {
  local start=$SECONDS
  within "$1" "$1" "$tests_end" || return
  row "$1" passed $((SECONDS - start)) "$(grep -m 1 -oE 'PASSED  \] [0-9]+ tests?' "$logs/$1.log" | cut -c 11-)"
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
  shift
  within gpt "$name" "$limit" run --device cuda --ranks 1 -O "$@" --steps $steps --seed 1 --json "$logs/$name.json" \
    "gpt:layers=$layers,width=$width,heads=$heads,vocabulary=$vocabulary,sequence=$sequence,batch=$batch" &&
    report_step "$name" $start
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

tests=()
benchmarks=()
for line in "${index[@]}"; do
  read -r part name _ <<<"$line"
  is_chosen "$part" "$name" || continue
  if $list; then echo "$part $name"; fi
  if [[ "$part" == suites || "$part" == passes ]]; then tests+=("$name"); else benchmarks+=("$name"); fi
done
if ((${#tests[@]} + ${#benchmarks[@]} == 0)); then
  echo "Nothing is called ${patterns[*]}. See run --list and run --help." >&2
  exit 2
fi
if $list; then exit 0; fi

gpus="$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null)" || gpus=
if [[ -z "$gpus" ]]; then
  echo "Nothing was run: nvidia-smi lists no GPU on this machine." >&2
  exit 3
fi
library_path="$(find_libraries | grep . | paste -sd :)"
logs="${LOGS:-$(mktemp -d -t tandem-gpu.XXXXXX)}"
mkdir -p "$logs" && logs="$(cd "$logs" && pwd)" && : >"$logs/rows" || exit 2
rm -f "$logs"/gpt.*.json
echo "$gpus"
echo "Running ${#tests[@]} tests and ${#benchmarks[@]} benchmarks, with logs in $logs"

# The benchmarks have the GPU to themselves, and time of their own.
tests_end=$((${#benchmarks[@]} > 0 ? limit * 3 / 5 : limit))
for name in "${tests[@]}"; do
  while (($(jobs -rp | wc -l) >= jobs)); do wait -n; done
  run_test "$name" &
done
wait
sort -o "$logs/rows" "$logs/rows"
for name in "${benchmarks[@]}"; do "run_$name"; done

awk -F '\t' -v seconds=$SECONDS '
  NR == FNR { if (length($1) > width) width = length($1); next }
  FNR == 1 { format = "%-" width "s  %-8s  %7s  %s\n"; printf "\n" format, "name", "result", "seconds", "detail" }
  { printf format, $1, $2, $3, $4; bad += $2 ~ /FAILED|TIMEOUT|NOT RUN/ }
  END { printf "\n%d of %d rows failed or were not run, in %d s.\n", bad, FNR, seconds; exit bad > 0 }
' "$logs/rows" "$logs/rows"
