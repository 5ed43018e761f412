"""The training job that a peer's script is given on its command line, and the results that it leaves."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Job:
    # It holds the weights and the batch.
    folder: str
    ranks: int
    threads: int
    steps: int
    compiled: bool = False
    tuned: bool = False

    def to_argument(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_command_line(cls) -> Self:
        return cls(**json.loads(sys.argv[1]))

    def train(self, step: Callable[[], float], process: int = 0) -> None:
        """Times `step`, which gives the loss, and writes down this process's results."""
        seconds, losses = [], []
        for _ in range(self.steps):
            start = time.perf_counter()
            losses.append(step())
            seconds.append(time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        results = {"seconds": seconds, "losses": losses, "peak": peak}
        (Path(self.folder) / f"process{process}.json").write_text(json.dumps(results))

    def collect(self) -> dict[str, Any]:
        """Takes what the processes wrote, and gives the same fields as `tandem run --json`."""
        results = []
        for file in sorted(Path(self.folder).glob("process*.json")):
            results.append(json.loads(file.read_text()))
            file.unlink()
        return {
            "step_seconds": np.max([result["seconds"] for result in results], axis=0).tolist(),
            "scalars": [{"loss": loss} for loss in np.mean([result["losses"] for result in results], axis=0)],
            "peak_rss_bytes": max(result["peak"] for result in results),
        }
