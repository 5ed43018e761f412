"""An in-place float32 sum over two processes, in Tandem's shared memory and in Open MPI's. Each checks its sum."""

import json
import os
import sys
from pathlib import Path

from measurement import HERE, KEEP_MEMORY, ROOT, TANDEM, Comparison, Settings, output_of

SIZES = {4: "4 B", 64 << 10: "64 KiB", 1 << 20: "1 MiB", 8 << 20: "8 MiB", 64 << 20: "64 MiB"}
SAMPLES = 7
SECONDS_A_SAMPLE = 0.05
TUNED = "Open MPI, tuned"
PACKAGE = "distributed/communicators/shm"

Samples = list[tuple[int, float]]


def in_tandem() -> Samples:
    report = output_of(
        ROOT / "bazel-bin" / PACKAGE / "all_reduce_benchmark",
        f"--benchmark_filter=AllReduce/({'|'.join(map(str, SIZES))})/",
        f"--benchmark_repetitions={SAMPLES}",
        f"--benchmark_min_time={SECONDS_A_SAMPLE}s",
        "--benchmark_time_unit=s",
        "--benchmark_format=json",
    )
    runs = [run for run in json.loads(report)["benchmarks"] if run["run_type"] == "iteration"]
    if errors := [run["error_message"] for run in runs if "error_message" in run]:
        sys.exit(f"Tandem's all-reduce failed: {errors[0]}")
    return [(int(run["name"].split("/")[1]), run["real_time"]) for run in runs]


def in_open_mpi(prefix: Path, program: Path, tuned: bool) -> Samples:
    # Over shared memory alone, and on the cores that this script has: one each if `tuned`.
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
    options += ["--mca", "btl", "self,sm", "--mca", "mpi_yield_when_idle", "0"]
    first, second = (
        ["-np", 1, *(["taskset", "-c", core] if tuned else []), program, SAMPLES, SECONDS_A_SAMPLE, *SIZES]
        for core in sorted(os.sched_getaffinity(0))
    )
    lines = output_of(prefix / "bin/mpirun", *options, *first, ":", *second, **(KEEP_MEMORY if tuned else {}))
    return [(int(size), float(seconds)) for size, seconds in map(str.split, lines.splitlines())]


def compare(settings: Settings) -> list[Comparison]:
    output_of("tools/bazel", "build", f"//{PACKAGE}:all_reduce_benchmark")
    prefix = Path(output_of("third_party/conda/cached_prefix.sh", "mpi"))
    program = settings.folder / "mpi_all_reduce"
    output_of(prefix / "bin/mpicc", "-O2", HERE / "mpi_all_reduce.c", "-o", program, OMPI_CC="cc")
    rows = {size: Comparison(f"All-reduce of {name}", "us", 1 if size == 4 else 1.3) for size, name in SIZES.items()}
    for side in settings.turns(["Open MPI", TUNED]):
        for size, seconds in in_tandem() if side == TANDEM else in_open_mpi(prefix, program, side == TUNED):
            rows[size].add(side, [seconds])
    return list(rows.values())
