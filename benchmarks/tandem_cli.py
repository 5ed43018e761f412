"""Runs the `tandem` that with_peers.sh built, and compares its losses with a peer's."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def tandem(*arguments: object) -> dict[str, Any]:
    """Returns what the command writes to --json. Ends the script, with the command's output, if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.json"
        command = [os.environ["TANDEM"], *map(str, arguments), "--json", str(results)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode != 0:
            sys.exit(f"{done.stdout}\n{' '.join(command)} ended with status {done.returncode}")
        parsed: dict[str, Any] = json.loads(results.read_text())
        return parsed


def losses_of(results: dict[str, Any]) -> list[float]:
    return [step["loss"] for step in results["scalars"]]


def print_losses(ours: list[float], theirs: list[float], peer: str) -> list[float]:
    """Prints the losses step by step, and returns their relative differences."""
    errors = [abs(our - their) / abs(their) for our, their in zip(ours, theirs, strict=True)]
    for step, error in enumerate(errors):
        print(f"loss {step}: Tandem {ours[step]:.6f}, {peer} {theirs[step]:.6f}, relative difference {error:.1e}")
    return errors


def require_same_losses(ours: list[float], theirs: list[float], peer: str, rtol: float = 1e-4) -> None:
    """Prints the losses, and ends the script unless they all agree."""
    errors = print_losses(ours, theirs, peer)
    if not errors or not all(error <= rtol for error in errors):
        sys.exit(f"the losses of Tandem and {peer} differ by more than {rtol} relative")
