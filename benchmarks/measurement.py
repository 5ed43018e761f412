"""What the parts of the benchmark share: running programs, taking turns, and reporting."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
TANDEM = "Tandem"

# Tandem reuses its buffers, on huge pages. With these, so does a peer that allocates with glibc's malloc.
KEEP_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
}


@dataclass(frozen=True)
class Settings:
    folder: Path
    rounds: int
    # None leaves the choice to each part.
    peers: list[str] | None

    def turns(self, peers: list[str]) -> Iterator[str]:
        """Tandem goes before and after every peer, so that a machine that speeds up or slows down favours neither."""
        yield TANDEM
        for peer in peers * self.rounds:
            yield peer
            yield TANDEM


def rounded(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


@dataclass
class Comparison:
    """Samples of a time or a size, where less is better, by who was measured."""

    work: str
    unit: str
    # How many times Tandem's median the best peer's should be.
    target: float
    samples: dict[str, list[float]] = field(default_factory=dict)

    def add(self, name: str, values: list[float]) -> None:
        """Takes seconds or bytes."""
        factor = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9, "MiB": 2**-20}[self.unit]
        self.samples.setdefault(name, []).extend(factor * value for value in values)

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def ratio(self, peer: str) -> float:
        return self.median(peer) / self.median(TANDEM)

    def quartiles(self, name: str) -> list[float]:
        values = self.samples[name]
        return values * 3 if len(values) == 1 else statistics.quantiles(values, n=4, method="inclusive")

    def describe(self, name: str) -> str:
        low, middle, high = map(rounded, self.quartiles(name))
        return f"{middle} {self.unit}" + (f" ({low} to {high})" if low != high else "")

    def outcome(self, peer: str) -> str:
        """It is within noise if the quartiles could give the other one."""
        ours, theirs = self.quartiles(TANDEM), self.quartiles(peer)
        is_close = theirs[0] / ours[2] < self.target <= theirs[2] / ours[0]
        return ("met" if self.ratio(peer) >= self.target else "missed") + (" within noise" if is_close else "")

    def print_details(self) -> None:
        print(f"{self.work}: median (quartiles), samples, ratio to Tandem")
        for name, values in self.samples.items():
            print(f"  {name:<28}{self.describe(name):<36}{len(values):>6}{self.ratio(name):>9.2f}")


def print_table(comparisons: list[Comparison]) -> None:
    print("| Work | Tandem | Best peer | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    for row in comparisons:
        if peers := [name for name in row.samples if name != TANDEM]:
            best = min(peers, key=row.median)
            print(
                f"| {row.work} | {row.describe(TANDEM)} | {best}: {row.describe(best)} | {row.ratio(best):.2f} "
                f"| {row.target:.3g}, {row.outcome(best)} |"
            )


def output_of(*command: object, **environment: str) -> str:
    """Runs a command at the repository's root. Ends the script, with all that the command said, if it fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{done.stderr}\n{' '.join(words)} ended with status {done.returncode}")
    return done.stdout.strip()
