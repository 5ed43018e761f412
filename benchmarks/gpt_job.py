"""The training job that a peer's script is given on its command line, and the results that it leaves."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file


@dataclass(frozen=True)
class Job:
    # It holds weights.safetensors and tokens.npz.
    folder: str
    heads: int
    ranks: int
    threads: int
    steps: int
    compiled: bool = False

    def to_argument(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_command_line() -> "Job":
        return Job(**json.loads(sys.argv[1]))

    def weights(self) -> dict[str, Any]:
        """By Hugging Face's names less `transformer.`, in the order of use."""
        stored = load_file(Path(self.folder) / "weights.safetensors")
        parts = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
        layers = [f"h.{layer}.{part}" for layer in range(layer_count(stored)) for part in parts] + ["ln_f"]
        names = ["wte.weight", "wpe.weight"] + [f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")]
        return {name: stored[f"transformer.{name}"] for name in names}

    def batch(self) -> tuple[Any, Any]:
        """The tokens and the labels of all ranks."""
        feed = np.load(Path(self.folder) / "tokens.npz")
        return feed["tokens"], feed["labels"]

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


def layer_count(weights: dict[str, Any]) -> int:
    return sum(name.endswith("ln_1.weight") for name in weights)
