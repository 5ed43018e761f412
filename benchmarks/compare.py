"""Times Tandem and its peers in turn on the same two cores, having checked that they compute the same."""

import argparse
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import all_reduce
import inference
import resnet
import training
from measurement import Comparison, Settings, print_table

PARTS: dict[str, Callable[[Settings], list[Comparison]]] = {
    "tiny": partial(training.compare_steps, training.TINY),
    "small": partial(training.compare_steps, training.SMALL),
    "distilgpt2": partial(training.compare_steps, training.DISTILGPT2),
    "imported": partial(training.compare_steps, training.IMPORTED),
    "threads": partial(training.compare_steps, training.SMALL_ON_THREADS),
    "resnet": resnet.compare,
    "minilm": inference.compare_minilm,
    "dispatch": inference.compare_dispatch,
    "all_reduce": all_reduce.compare,
    "verdict": training.compare_verdict,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--rounds", type=int, default=1, help="how many turns each peer takes")
    parser.add_argument(
        "--peer", action="append", choices=training.PEERS, help="for the training steps; repeatable; by default all"
    )
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]!r}; use {', '.join(PARTS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be positive")
    return arguments


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{model}, cores {sorted(os.sched_getaffinity(0))}, load {os.getloadavg()[0]:.1f}"


def main() -> None:
    arguments = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("the benchmark needs two cores")
    os.sched_setaffinity(0, cores)
    print(describe_machine(), flush=True)
    comparisons, failed = [], []
    for part in arguments.parts or PARTS:
        start = time.perf_counter()
        try:
            with tempfile.TemporaryDirectory() as folder:
                results = PARTS[part](Settings(Path(folder), arguments.rounds, arguments.peer))
        except SystemExit as failure:
            print(f"{part} failed: {failure}\n", file=sys.stderr, flush=True)
            failed.append(part)
            continue
        for result in results:
            result.print_details()
        print(f"({part} took {time.perf_counter() - start:.0f} s)\n", flush=True)
        comparisons += results
    print_table(comparisons)
    if failed:
        sys.exit(f"these parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
