"""Usage: onnx_optimized.py [WORD...]

Judges what ONNX Runtime saves at its extended level against the model that it was given, and compares the quantised
MiniLM with ONNX Runtime's results. The words choose among the models.
"""

import sys
import tempfile
from pathlib import Path

import exported
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx_inference import MODELS, errors_of
from tandem_cli import tandem

LEVELS = onnxruntime.GraphOptimizationLevel


def session(model: Path, level: LEVELS, saved: Path | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(saved or "")
    return onnxruntime.InferenceSession(model, options)


def judge(name: str, folder: Path) -> None:
    model, feed = MODELS[name]()
    optimized = folder / "optimized.onnx"
    session(model, LEVELS.ORT_ENABLE_EXTENDED, optimized)
    np.savez(folder / "feed.npz", allow_pickle=False, **feed)
    result = tandem("check", model, "--against", optimized, "--feed", folder / "feed.npz")
    print(f"{name:24} {result['verdict']}, with a margin of {result.get('margin', {}).get('share', 0):.2f}", flush=True)


def compare_quantized(folder: Path) -> None:
    """A last bit can move a quantised number by a whole step, so the limit is what rounding does in ONNX Runtime."""
    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    exact, feed = exported.minilm()
    fused, plain = (session(model, level).run(None, feed)[0] for level in (LEVELS.ORT_ENABLE_ALL, LEVELS.ORT_DISABLE_ALL))
    unquantized = session(exact, LEVELS.ORT_ENABLE_ALL).run(None, feed)[0]
    own_error, loss = (np.abs(other - fused).max() / np.abs(fused).max() for other in (plain, unquantized))
    error = max(errors_of(model, feed, folder).values())
    print(f"quantised MiniLM: Tandem {error:.1e}, ONNX Runtime unoptimised {own_error:.1e}, not quantised {loss:.1e}")
    if not error <= max(2 * own_error, 1e-4):
        sys.exit("Tandem and ONNX Runtime differ by more than rounding explains")


def main() -> None:
    names = [name for name in (*MODELS, "quantized") if len(sys.argv) == 1 or any(word in name for word in sys.argv[1:])]
    if not names:
        sys.exit(f"the models are {', '.join(MODELS)} and quantized")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            if name == "quantized":
                compare_quantized(Path(folder))
            else:
                judge(name, Path(folder))


if __name__ == "__main__":
    main()
