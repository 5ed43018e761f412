"""Times a GPT training step in Tandem and in PyTorch, in turn, from the same weights and tokens."""

import argparse
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch_gpt
from tandem_cli import losses_of, require_same_losses, tandem

# These plan, allocate and warm the caches, and are not timed.
WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Size:
    heads: int
    sequence: int
    vocabulary: int
    batch: int
    timed_steps: int


SIZES = {
    "tiny": Size(heads=4, sequence=32, vocabulary=256, batch=8, timed_steps=200),
    "small": Size(heads=4, sequence=128, vocabulary=256, batch=16, timed_steps=12),
    "distilgpt2": Size(heads=12, sequence=128, vocabulary=50257, batch=4, timed_steps=4),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--ranks", type=int, choices=(1, 2, 4), default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each rank")
    parser.add_argument("--rounds", type=int, default=3, help="how many turns each side takes")
    parser.add_argument("--pass", dest="passes", action="append", default=[], help="for Tandem; repeatable")
    arguments = parser.parse_args()
    if arguments.threads < 1 or arguments.rounds < 1:
        parser.error("--threads and --rounds must be positive")
    return arguments


def describe(seconds: list[float]) -> str:
    times = [1000 * value for value in seconds]
    return f"median {statistics.median(times):.1f} ms, from {min(times):.1f} to {max(times):.1f}, of {len(times)}"


def report(name: str, runs: list[dict[str, Any]]) -> float:
    """Prints one side's figures, and returns its median step."""
    seconds: list[float] = [value for run in runs for value in run["step_seconds"][WARM_UP_STEPS:]]
    peak = max(run["peak_rss_bytes"] for run in runs) / 2**20
    print(f"{name} step: {describe(seconds)}; peak {peak:.0f} MiB a rank")
    return statistics.median(seconds)


def compare_steps(arguments: argparse.Namespace, folder: Path) -> None:
    size = SIZES[arguments.size]
    model = f"gpt:size={arguments.size}"
    weights, feed = folder / "weights.safetensors", folder / "tokens.npz"
    text = np.random.default_rng(1).integers(size.vocabulary, size=(size.batch, size.sequence + 1))
    np.savez(feed, tokens=text[:, :-1], labels=text[:, 1:])
    tandem("run", f"{model},train=false", "--fetch", "loss", "--seed", 1, "--save", weights)

    steps = WARM_UP_STEPS + size.timed_steps
    flags = ["--ranks", arguments.ranks, "--threads", arguments.threads, "--steps", steps]
    flags += [word for name in arguments.passes for word in ("--pass", name)]
    ours, theirs = [], []
    for turn in range(arguments.rounds):
        ours.append(tandem("run", model, "--load", weights, "--feed", feed, *flags))
        theirs.append(torch_gpt.train(arguments.ranks, arguments.threads, steps, size.heads, weights, feed))
        if turn == 0:
            # Rounding differences grow as training goes on.
            require_same_losses(losses_of(ours[0])[:WARM_UP_STEPS], losses_of(theirs[0])[:WARM_UP_STEPS], "PyTorch")
    print(f"{model}, {arguments.ranks} ranks of {arguments.threads} threads")
    ratio = report("Tandem", ours) / report("PyTorch", theirs)
    print(f"Tandem takes {ratio:.2f} of PyTorch's time, and so is {1 / ratio:.2f} times as fast")


def time_tiny_check(rounds: int) -> None:
    command = ["check", "gpt:size=tiny", "--ranks", "2", "--pass", "fuse_all_reduce"]
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        tandem(*command)
        seconds.append(time.perf_counter() - start)
    print(f"tandem {' '.join(command)}: {describe(seconds)}")


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        compare_steps(arguments, Path(folder))
    time_tiny_check(arguments.rounds)


if __name__ == "__main__":
    main()
