"""Compares with ONNX Runtime the ops that ONNX's node tests leave out: its own fusions, and those of opsets 7 to 10."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from tandem_cli import tandem

# As a part of the largest output.
LIMIT = 1e-5
MICROSOFT = "com.microsoft"
RANDOM = np.random.default_rng(1)


@dataclass
class Case:
    """One node. An input that is None is left out, and so is an output whose name is empty."""

    op: str
    inputs: list[NDArray[Any] | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: tuple[str, ...] = ("y",)
    opset: int = 14
    domain: str = MICROSOFT

    def feed(self) -> dict[str, NDArray[Any]]:
        return {f"x{i}": array for i, array in enumerate(self.inputs) if array is not None}

    def model(self) -> onnx.ModelProto:
        make = onnx.helper
        names = ["" if array is None else f"x{i}" for i, array in enumerate(self.inputs)]
        node = make.make_node(self.op, names, self.outputs, domain=self.domain, **self.attributes)
        inputs = [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feed().items()
        ]
        outputs = [make.make_empty_tensor_value_info(name) for name in self.outputs if name]
        opsets = [make.make_opsetid("", self.opset), make.make_opsetid(MICROSOFT, 1)]
        return make.make_model(make.make_graph([node], "g", inputs, outputs), opset_imports=opsets, ir_version=8)


def floats(*shape: int) -> NDArray[Any]:
    return np.asarray(RANDOM.standard_normal(shape), np.float32)


def ints(values: object, dtype: type = np.int32) -> NDArray[Any]:
    return np.array(values, dtype)


def products() -> Iterator[Case]:
    image, window = floats(2, 4, 5, 5), floats(6, 2, 3, 3)
    for activation, numbers in [("Relu", []), ("LeakyRelu", [0.2]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])]:
        given = {"activation": activation, "group": 2} | ({"activation_params": numbers} if numbers else {})
        yield Case("FusedConv", [image, window, floats(6)], given | {"pads": [1, 0, 0, 1]})
        yield Case("FusedConv", [image, window, None, floats(2, 6, 3, 3)], given)
    scaled = {"alpha": 0.5, "beta": 2.0, "transB": 1}
    yield Case("FusedGemm", [floats(3, 4), floats(4, 5)], {"activation": "Tanh"})
    operands: list[NDArray[Any] | None] = [floats(3, 4), floats(5, 4), floats(5)]
    yield Case("FusedGemm", operands, scaled | {"activation": "Relu"})
    yield Case("FusedGemm", operands, scaled | {"activation": "LeakyRelu", "activation_alpha": 0.1})
    yield Case("FusedMatMul", [floats(2, 4, 3), floats(5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5})
    yield Case("FusedMatMul", [floats(5, 2, 3, 4), floats(2, 3, 4, 6)], {"transBatchA": 1})
    yield Case("FusedMatMul", [floats(2, 3, 5, 4), floats(6, 2, 3, 4)], {"transBatchB": 1, "transB": 1})
    a, b = ints(RANDOM.integers(256, size=(2, 3, 8)), np.uint8), ints(RANDOM.integers(-60, 60, (8, 5)), np.int8)
    zeros = ints([1, -2, 3, 0, 5], np.int8)
    yield Case("MatMulIntegerToFloat", [a, b, floats(), floats(5), ints(7, np.uint8), zeros, floats(5)])
    yield Case("DynamicQuantizeMatMul", [floats(2, 3, 8), b, floats(5), zeros, floats(5)])
    yield Case("DynamicQuantizeLinear", [0 * floats(4)], outputs=("y", "scale", "zero"), domain="")


def layers() -> Iterator[Case]:
    x, skip, gain, shift, bias = floats(2, 3, 8), floats(2, 3, 8), floats(8), floats(8), floats(8)
    yield from (Case(op, [x]) for op in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (Case(op, [x, bias]) for op in ("BiasGelu", "FastGelu"))
    yield Case("QuickGelu", [x], {"alpha": 1.0})
    yield Case("LayerNormalization", [x, gain, shift], {"epsilon": 0.1}, domain="", opset=11)
    yield Case("SimplifiedLayerNormalization", [x, gain], domain="")
    with_sum = ("y", "", "", "sum")
    yield Case("SkipLayerNormalization", [x, skip, gain, shift, bias], {"epsilon": 0.1}, with_sum)
    yield Case("SkipLayerNormalization", [x, floats(3, 8), gain])
    yield Case("SkipSimplifiedLayerNormalization", [x, skip, gain, bias], {"epsilon": 0.1}, with_sum)
    ids, mask = ints([[4, 0, 2], [1, 1, 3]]), ints([[1, 1, 1], [1, 1, 0]])
    tables = [floats(5, 8), floats(6, 8), floats(2, 8), gain, shift]
    yield Case("EmbedLayerNormalization", [ids, ids % 2, *tables, mask], {"epsilon": 0.1}, ("y", "lengths", "sum"))
    yield Case("EmbedLayerNormalization", [ids, ids % 2, *tables, None, ids], outputs=("y", "lengths"))


def attentions() -> Iterator[Case]:
    x, weights, bias, heads = floats(2, 4, 8), floats(8, 24) / 3, floats(24), {"num_heads": 2}
    padding = ints([[1, 1, 1, 1], [1, 0, 1, 0]])
    for mask in (
        None,
        ints([4, 2]),
        ints([4, 3, 0, 1]),
        padding,
        ints(RANDOM.integers(2, size=(2, 4, 4)) | np.eye(4, dtype=int)),
    ):
        yield Case("Attention", [x, weights, bias, mask], heads | {"mask_filter_value": -2.0})
    yield Case("Attention", [x, weights, bias, padding], heads | {"unidirectional": 1, "scale": 0.3})
    yield Case(
        "Attention", [x, weights, bias, None, None, floats(1, 2, 4, 4)], heads | {"qkv_hidden_sizes": [6, 6, 12]}
    )
    k, v = floats(2, 5, 8), floats(2, 5, 6)
    for mask in (None, ints([5, 2]), ints([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]])):
        yield Case("MultiHeadAttention", [x, k, v, floats(22), mask, floats(2, 2, 4, 5)], heads)
    yield Case("MultiHeadAttention", [x, floats(2, 2, 5, 4), floats(2, 2, 5, 4)], heads | {"scale": 0.3})
    yield Case("MultiHeadAttention", [x, floats(2, 4, 8), floats(2, 4, 8)], heads | {"unidirectional": 1})


def old_opsets() -> Iterator[Case]:
    image, vector, scales = floats(1, 2, 3, 4), floats(2), np.array([1, 1, 2, 1.5], np.float32)
    for opset in range(7, 11):
        cases = [
            Case("Clip", [image], {"min": -0.5}),
            Case("Clip", [image], {"max": 0.5}),
            Case("Pad", [image], {"pads": [0, 0, 1, 2, 0, 0, 0, 1], "value": 3.0}),
            Case("Pad", [image], {"pads": [0, 0, 1, 2, 0, 0, 0, 1], "mode": "reflect"}),
            Case("BatchNormalization", [image, vector, floats(2), floats(2), vector * vector]),
            Case("Conv", [image, floats(3, 2, 2, 2)], {"auto_pad": "SAME_UPPER", "strides": [2, 1]}),
            Case("MaxPool", [image], {"kernel_shape": [2, 2], "pads": [0, 1, 1, 0]}),
            Case("AveragePool", [image], {"kernel_shape": [2, 2], "pads": [0, 1, 1, 0]}),
            Case("Gemm", [floats(2, 3), floats(4, 3), floats(4)], {"transB": 1}),
            Case("Softmax", [image], {"axis": 2}),
            Case("Dropout", [image]),
            Case("Unsqueeze", [image], {"axes": [1]}),
            Case("ReduceMean", [image], {"axes": [2, 3]}),
            Case("Split", [image], {"axis": 3, "split": [1, 3]}, ("y", "z")),
        ]
        for mode in ("nearest", "linear"):
            if opset < 9:
                cases.append(Case("Upsample", [image], {"mode": mode, "scales": scales.tolist()}))
            else:
                cases.append(Case("Upsample" if opset == 9 else "Resize", [image, scales], {"mode": mode}))
        if opset < 10:
            cases.append(Case("Slice", [image], {"starts": [1, -3], "ends": [9, -1], "axes": [2, 3]}))
            cases.append(Case("TopK", [image], {"k": 2}, ("y", "z")))
        if opset > 8:
            cases.append(Case("Scatter", [floats(2, 3), ints([[2], [0]], np.int64), floats(2, 1)], {"axis": 1}))
        for case in cases:
            case.opset, case.domain = opset, ""
            yield case


def error_of(case: Case, folder: Path) -> float:
    model, feed, out = folder / "model.onnx", folder / "feed.npz", folder / "out.npz"
    onnx.save(case.model(), model)
    np.savez(feed, allow_pickle=False, **case.feed())
    names = [name for name in case.outputs if name]
    expected = onnxruntime.InferenceSession(model).run(names, case.feed())
    tandem("run", model, "--feed", feed, "--out", out)
    pairs = list(zip([np.load(out)[name] for name in names], expected, strict=True))
    if any(ours.shape != theirs.shape or ours.dtype != theirs.dtype for ours, theirs in pairs):
        return float("inf")
    return float(np.max([np.abs(1.0 * ours - theirs).max() / max(np.abs(theirs).max(), 1) for ours, theirs in pairs]))


def main() -> None:
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        for case in (*products(), *layers(), *attentions(), *old_opsets()):
            errors.append(error_of(case, Path(folder)))
            if not errors[-1] <= LIMIT:
                print(f"{case.op} {case.attributes} in opset {case.opset} differs by {errors[-1]:.1e}")
    print(f"{len(errors)} single ops differ by at most {np.max(errors):.1e}")
    if not np.max(errors) <= LIMIT:
        sys.exit("Tandem and ONNX Runtime differ")


if __name__ == "__main__":
    main()
