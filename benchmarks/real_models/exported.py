"""Real models as ONNX files, with feeds. Each is exported once, into Tandem's cache."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.torch import load_file

Feed = dict[str, NDArray[Any]]
HERE = Path(__file__).parent
# with_peers.sh keeps this environment in Tandem's cache.
CACHE = Path(sys.prefix).parent / "models"


class Logits(torch.nn.Module):
    """Calls a model of transformers by keyword, and keeps only its logits."""

    def __init__(self, model: torch.nn.Module, names: list[str], **options: bool) -> None:
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, first: torch.Tensor, second: torch.Tensor | None = None) -> torch.Tensor:
        return self.model(**dict(zip(self.names, (first, second), strict=False)), **self.options).logits


def text_feed(vocabulary: int) -> Feed:
    """Two rows, of which the second is padded."""
    ids = np.random.default_rng(1).integers(0, vocabulary, (2, 16))
    return {"input_ids": ids, "attention_mask": (np.arange(16) < [[16], [11]]).astype(np.int64)}


def image_feed() -> Feed:
    return {"pixel_values": np.random.default_rng(1).standard_normal((2, 3, 224, 224), dtype=np.float32)}


def distilgpt2() -> torch.nn.Module:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.float32)
    return Logits(model, ["input_ids", "attention_mask"], use_cache=False)


def vit() -> torch.nn.Module:
    from transformers import AutoModelForImageClassification

    return Logits(AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"), ["pixel_values"])


def resnet18() -> torch.nn.Module:
    from torchvision.models import resnet18 as build

    model: torch.nn.Module = build()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


PYTORCH_MODELS: dict[str, tuple[Callable[[], torch.nn.Module], Feed]] = {
    "resnet18": (resnet18, image_feed()),
    "distilgpt2": (distilgpt2, text_feed(50257)),
    "vit": (vit, image_feed()),
}


def from_pytorch(name: str, exporter: str) -> tuple[Path, Feed]:
    """`exporter` is "dynamo", "unoptimized" or "torchscript". The batch, and a text's length, stay symbolic."""
    build, feed = PYTORCH_MODELS[name]
    path = CACHE / f"{name}-{exporter}.onnx"
    done = path.with_suffix(".done")
    if not done.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        axes = {0: "batch", 1: "sequence"} if "input_ids" in feed else {0: "batch"}
        options: dict[str, Any] = {"dynamo": True, "dynamic_shapes": tuple(axes for _ in feed), "verbose": False}
        options["optimize"] = exporter == "dynamo"
        if exporter == "torchscript":
            options = {"dynamo": False, "dynamic_axes": dict.fromkeys([*feed, "logits"], axes), "opset_version": 14}
        example = tuple(torch.from_numpy(array) for array in feed.values())
        torch.onnx.export(build().eval(), example, path, input_names=list(feed), output_names=["logits"], **options)
        done.touch()
    return path, feed


def minilm() -> tuple[Path, Feed]:
    feed = text_feed(30522)
    feed["token_type_ids"] = np.zeros_like(feed["input_ids"])
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), feed


def from_paddle() -> tuple[Path, Feed]:
    """PaddlePaddle needs an older onnx, and so an environment of its own."""
    path = CACHE / "resnet18-paddle.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        benchmarks = HERE.parent
        install: list[str | Path] = [benchmarks / "environment.sh", "paddle", benchmarks / "paddle-requirements.txt"]
        python = subprocess.run(install, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
        weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        subprocess.run([python, HERE / "paddle_export.py", weights, path], check=True)
    return path, image_feed()
