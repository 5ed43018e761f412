"""Usage: onnx_optimized.py [WORD...]

Judges what ONNX Runtime saves at its extended level against the model that it was given, and compares the quantised
MiniLM with ONNX Runtime's results. The words choose among the models.
"""

import sys
import tempfile
from pathlib import Path

import exported
import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx_inference import LIMIT, MODELS, errors_of
from tandem_cli import tandem


def judge(name: str, folder: Path) -> None:
    model, feed = MODELS[name]()
    optimized = folder / "optimized.onnx"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(optimized)
    onnxruntime.InferenceSession(model, options)
    # The saved model still refers to the weight file of the first one.
    for weights in model.parent.glob(f"{model.name}.data"):
        (folder / weights.name).symlink_to(weights)
    np.savez(folder / "feed.npz", allow_pickle=False, **feed)
    result = tandem("check", model, "--against", optimized, "--feed", folder / "feed.npz")
    print(f"{name:24} {result['verdict']}, with a margin of {result.get('margin', {}).get('share', 0):.2f}", flush=True)


def cut_before_quantizers(path: Path, feed: exported.Feed) -> tuple[onnx.ModelProto, exported.Feed]:
    """Makes each tensor that is quantised an output, and feeds ONNX Runtime's value of it to its quantiser."""
    model = onnx.load(path)
    quantizers = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    names = sorted({node.input[0] for node in quantizers})
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names)
    values = onnxruntime.InferenceSession(model.SerializeToString()).run(names, feed)
    given = {f"{name} as given": value for name, value in zip(names, values, strict=True)}
    for name, value in given.items():
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, value.shape))
    for node in quantizers:
        node.input[0] += " as given"
    return model, feed | given


def compare_quantized(folder: Path) -> None:
    """A last bit can move a quantised number by a whole step, so the limit is for the model cut into pieces."""
    whole = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    feed = exported.minilm()[1]
    pieces, pieces_feed = cut_before_quantizers(whole, feed)
    onnx.save(pieces, folder / "pieces.onnx")
    errors = {
        "whole": errors_of(whole, feed, folder),
        "in pieces": errors_of(folder / "pieces.onnx", pieces_feed, folder),
    }
    for form, by_way in errors.items():
        print(f"quantised MiniLM, {form}:", ", ".join(f"{way}: {error:.1e}" for way, error in by_way.items()))
    if not all(error <= LIMIT for error in errors["in pieces"].values()):
        sys.exit("Tandem and ONNX Runtime differ by more than rounding explains")


def main() -> None:
    names = [
        name for name in (*MODELS, "quantized") if len(sys.argv) == 1 or any(word in name for word in sys.argv[1:])
    ]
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
