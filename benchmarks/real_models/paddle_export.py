"""Usage: paddle_export.py WEIGHTS.safetensors OUT.onnx

Exports PaddlePaddle's ResNet-18, with weights that have torchvision's names.
"""

import sys
import tempfile
from pathlib import Path

import paddle
import paddle2onnx
from safetensors.numpy import load_file


def main() -> None:
    weights = load_file(sys.argv[1])
    weights["fc.weight"] = weights["fc.weight"].T
    model = paddle.vision.models.resnet18()
    for name, tensor in model.state_dict().items():
        tensor.set_value(weights[name.replace("._mean", ".running_mean").replace("._variance", ".running_var")])
    model.eval()
    out = Path(sys.argv[2])
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        images = paddle.static.InputSpec([None, 3, 224, 224], "float32", "pixel_values")
        stem = f"{folder}/model"
        paddle.jit.save(model, stem, [images])
        # The default optimiser would install packages of its own choice.
        paddle2onnx.export(f"{stem}.json", f"{stem}.pdiparams", f"{stem}.onnx", opset_version=13, optimize_tool=None)
        Path(folder, "model.onnx").rename(out)


if __name__ == "__main__":
    main()
