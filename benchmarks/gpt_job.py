"""The job of training a GPT, whose folder holds weights.safetensors and tokens.npz."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from job import Job
from safetensors.numpy import load_file


@dataclass(frozen=True, kw_only=True)
class GptJob(Job):
    heads: int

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


def layer_count(weights: dict[str, Any]) -> int:
    return sum(name.endswith("ln_1.weight") for name in weights)
