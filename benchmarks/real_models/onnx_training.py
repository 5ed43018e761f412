"""Takes three SGD steps on exported models, split over two ranks, and compares the weights with PyTorch's."""

import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.numpy import load_file
from tandem_cli import losses_of, require_same_losses, tandem
from tiny_transformers import MODELS, Batch, WithLoss
from torch import nn

STEPS = 3
RATE = 0.1
# Two ranks get 4 and 3 rows.
BATCH = 7
# As a part of the largest change in a weight.
LIMIT = 1e-4
# The largest difference in a weight of a Hugging Face model.
TRANSFORMERS_LIMIT = 1e-6


class Convolutional(nn.Module):
    """It computes its own loss."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
            *(nn.Conv2d(8, 8, 3, 2, groups=2), nn.BatchNorm2d(8), nn.GELU(), nn.AvgPool2d(2, 1)),
            *(nn.Flatten(), nn.Linear(32, 5)),
        )

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self.layers(x), labels)


class Transformer(nn.Module):
    """It ends in logits, from tied embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(11, 16)
        self.encoder = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.linear(self.encoder(self.embedding(x)), self.embedding.weight)


def compare(model: nn.Module, x: torch.Tensor, labels: torch.Tensor, exporter: str, folder: Path) -> None:
    has_loss = isinstance(model, Convolutional)
    options: dict[str, Any] = {"dynamo": True, "optimize": False, "verbose": False}
    if exporter == "torchscript":
        options = {"dynamo": False, "training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    inputs = {"x": x[:BATCH], "labels": labels[:BATCH]} if has_loss else {"x": x[:BATCH]}
    path, feed, saved = folder / "model.onnx", folder / "feed.npz", folder / "saved.safetensors"
    output = "loss" if has_loss else "logits"
    torch.onnx.export(model, tuple(inputs.values()), path, input_names=list(inputs), output_names=[output], **options)
    np.savez(feed, x=x.numpy(), labels=labels.numpy())
    job = ["--train", "loss", "--optimizer", f"sgd:lr={RATE}", "--batch", BATCH, "--steps", STEPS, "--ranks", 2]
    job += [] if has_loss else ["--loss", "cross_entropy"]
    our_losses = losses_of(tandem("run", path, "--feed", feed, "--save", saved, *job))

    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    losses = []
    for rows, wanted in zip(x.split(BATCH), labels.split(BATCH), strict=True):
        loss = model(rows, wanted) if has_loss else F.cross_entropy(model(rows).flatten(0, 1), wanted.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    require_same_losses(our_losses, losses, "PyTorch")

    ours = load_file(saved)
    theirs = {name: tensor for name, tensor in model.state_dict().items() if tensor.is_floating_point()}
    change = max(float((weight.detach() - start[name]).abs().max()) for name, weight in model.named_parameters())
    error = np.max([np.abs(ours[name] - tensor.numpy()).max() for name, tensor in theirs.items()])
    print(
        f"{type(model).__name__} by {exporter}: {len(theirs)} tensors differ by {error:.1e}, having moved {change:.1e}"
    )
    if not error <= LIMIT * change:
        sys.exit("the weights of Tandem and PyTorch differ")


def compare_transformer(name: str, model: nn.Module, batch: Batch, folder: Path) -> None:
    path, feed, saved = folder / "model.onnx", folder / "feed.npz", folder / "saved.safetensors"
    inputs = tuple(batch.values())
    torch.onnx.export(
        model, inputs, path, input_names=list(batch), output_names=["loss"], optimize=False, verbose=False
    )
    np.savez(feed, **{key: tensor.numpy() for key, tensor in batch.items()})
    job = ["--train", "loss", "--optimizer", f"sgd:lr={RATE}", "--steps", STEPS, "--ranks", 2]
    tandem("run", path, "--feed", feed, "--save", saved, *job)

    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    for _ in range(STEPS):
        model(*inputs).backward()
        optimizer.step()
        optimizer.zero_grad()
    ours = load_file(saved)
    every_name = {**dict(model.named_buffers()), **model.state_dict(keep_vars=True)}
    theirs = {key: tensor.detach() for key, tensor in every_name.items() if key in ours}
    if {id(parameter) for parameter in model.parameters()} - {id(every_name[key]) for key in theirs}:
        sys.exit(f"{name}: the checkpoint lacks a parameter")
    error = np.max([np.abs(ours[key] - tensor.numpy()).max() for key, tensor in theirs.items()])
    print(f"{name}: {len(theirs)} tensors differ by {error:.1e}")
    if not error <= TRANSFORMERS_LIMIT:
        sys.exit("the weights of Tandem and PyTorch differ")


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(1)
    rows = STEPS * BATCH
    for exporter in ("torchscript", "dynamo"):
        with tempfile.TemporaryDirectory() as folder:
            compare(Convolutional(), torch.randn(rows, 3, 14, 14), torch.randint(5, (rows,)), exporter, Path(folder))
            compare(Transformer(), torch.randint(11, (rows, 6)), torch.randint(11, (rows, 6)), exporter, Path(folder))
    for build, draw in MODELS:
        batch = draw()
        with tempfile.TemporaryDirectory() as folder:
            compare_transformer(build.__name__, WithLoss(build(), batch).train(), batch, Path(folder))


if __name__ == "__main__":
    main()
