"""Usage: verdicts.py [WORD...]

Checks sound passes on real models, or on those whose names have one of the words. Each verdict must be `same`, with
nothing done without, in 16 GiB for all processes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import distilgpt2
import exported
import numpy as np
from huggingface_hub import hf_hub_download
from onnx_inference import MODELS

MOST_GIB = 16


def pretrained(feed: Path) -> list[object]:
    distilgpt2.write_feed(feed)
    checkpoint = hf_hub_download(distilgpt2.MODEL, "model.safetensors")
    return ["gpt:size=distilgpt2", "--load", checkpoint, "-O", "--pass", "gradient_merge"]


def imported(name: str, feed: Path) -> list[object]:
    """The model does not train, so one step shows all."""
    model, tensors = MODELS[name]()
    np.savez(feed, allow_pickle=False, **tensors)
    return [model, "--steps", 1, *(["--pass", "amp"] if "resnet" in name else ["-O"])]


def imported_in_training(feed: Path) -> list[object]:
    model, tensors = exported.from_pytorch("resnet18", "unoptimized")
    np.savez(feed, allow_pickle=False, labels=np.array([1, 2]), **tensors)
    return [model, "--loss", "cross_entropy", "--optimizer", "sgd:lr=0.001", "--steps", 1, "--pass", "amp"]


CASES: dict[str, Callable[[Path], list[object]]] = {
    **{name: partial(imported, name) for name in MODELS},
    "resnet18-training": imported_in_training,
    "pretrained": pretrained,
}


def peak_gib(launcher: subprocess.Popen[bytes]) -> float:
    """Waits for it. The sum of its own and its workers' peaks is no less than the peak of their sum."""
    peaks = {}
    while launcher.poll() is None:
        with suppress(OSError):
            workers = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
            for process in [str(launcher.pid), *workers]:
                for line in Path(f"/proc/{process}/status").read_text().splitlines():
                    if line.startswith("VmHWM:"):
                        peaks[process] = int(line.split()[1])
        time.sleep(0.1)
    if launcher.returncode == 0 and len(peaks) < 3:
        sys.exit("the memory of the launcher and its two workers could not be read")
    return sum(peaks.values()) / 2**20


def holds(name: str, folder: Path) -> bool:
    feed, results, log = folder / "feed.npz", folder / "results.json", folder / "log"
    flags = [*CASES[name](feed), "--feed", feed, "--ranks", 2, "--seed", 1, "--shrink", 0, "--json", results]
    with log.open("w") as output:
        gib = peak_gib(
            subprocess.Popen([os.environ["TANDEM"], "check", *map(str, flags)], stdout=output, stderr=output)
        )
    result = json.loads(results.read_text()) if results.exists() else {}
    share = max(result.get(part, {}).get("share", 0) for part in ("margin", "unsharded"))
    print(f"{name:24} {result.get('verdict')}, at {share:.2f} of a bound, in {gib:.1f} GiB", flush=True)
    if result.get("verdict") == "same" and not result["notes"] and gib <= MOST_GIB:
        return True
    print(log.read_text())
    return False


def main() -> None:
    names = [name for name in CASES if len(sys.argv) == 1 or any(word in name for word in sys.argv[1:])]
    if not names:
        sys.exit(f"the models are {', '.join(CASES)}")
    failed = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            if not holds(name, Path(folder)):
                failed.append(name)
    if failed:
        sys.exit(f"these fall short: {', '.join(failed)}")


if __name__ == "__main__":
    main()
