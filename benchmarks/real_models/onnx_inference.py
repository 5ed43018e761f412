"""Usage: onnx_inference.py [WORD...]

Compares real ONNX models, or those whose names have one of the words, with ONNX Runtime: on one rank, on two, and
with -O, which must also bring the transformers to the fast kernels.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import exported
import numpy as np
import onnxruntime
from tandem_cli import tandem

LIMIT = 1e-4
WAYS = {"1 rank": [], "2 ranks": ["--ranks", "2"], "-O": ["-O"]}
MODELS: dict[str, Callable[[], tuple[Path, exported.Feed]]] = {
    "minilm": exported.minilm,
    **{
        f"{name}-{exporter}": partial(exported.from_pytorch, name, exporter)
        for name in exported.PYTORCH_MODELS
        for exporter in ("dynamo", "torchscript")
    },
    "resnet18-paddle": exported.from_paddle,
}


def errors_of(model: Path, feed: exported.Feed, folder: Path) -> dict[str, float]:
    """For each way to run it, the largest difference as a part of the largest output."""
    session = onnxruntime.InferenceSession(model)
    expected = dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))
    del session
    np.savez(folder / "feed.npz", allow_pickle=False, **feed)
    errors = {}
    for way, flags in WAYS.items():
        tandem(
            "run", model, "--feed", folder / "feed.npz", "--out", folder / "out.npz", "--profile", folder / way, *flags
        )
        ours = np.load(folder / "out.npz")
        if any(ours[name].shape != theirs.shape for name, theirs in expected.items()):
            sys.exit(f"{model}: the outputs' shapes differ")
        parts = [np.abs(ours[name] - theirs).max() / np.abs(theirs).max() for name, theirs in expected.items()]
        errors[way] = float(np.max(parts))
    return errors


def has_fast_kernels(profile: Path) -> bool:
    ops = {line.split()[0] for line in (profile / "ops.txt").read_text().splitlines() if line}
    return ops >= {"attention", "layer_norm"} and not ops & {"softmax", "erf", "tanh", "sqrt", "reduce_sum"}


def main() -> None:
    names = [name for name in MODELS if len(sys.argv) == 1 or any(word in name for word in sys.argv[1:])]
    if not names:
        sys.exit(f"the models are {', '.join(MODELS)}")
    agree = True
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            errors = errors_of(*MODELS[name](), Path(folder))
            if "resnet" not in name and not has_fast_kernels(Path(folder) / "-O"):
                sys.exit(f"{name}: -O left attention, a layer norm or a GELU spelt out")
        print(f"{name:24}", ", ".join(f"{way}: {error:.1e}" for way, error in errors.items()), flush=True)
        agree = agree and all(error <= LIMIT for error in errors.values())
    if not agree:
        sys.exit(f"Tandem and ONNX Runtime differ by more than {LIMIT} of the largest output")


if __name__ == "__main__":
    main()
