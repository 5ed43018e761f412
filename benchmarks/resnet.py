"""A training step of ResNet-18 in PyTorch, and in Tandem from the ONNX file that PyTorch exports."""

import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from job import Job
from measurement import TANDEM, Comparison, Settings
from tandem_cli import losses_of, tandem
from training import PEERS, WARM_UP_STEPS, require_same_training, train_in_peer

BATCH = 8
SIDE = 224
TIMED_STEPS = 5
# A rounding error that takes a ReLU across 0 changes the gradient, so the losses part sooner than a GPT's.
RTOL = 1e-3


def prepare(folder: Path) -> str:
    """Writes images.npz and model.onnx, and returns the optimizer as Tandem spells it."""
    # PyTorch takes seconds to import, and no other part needs it in this process.
    import torch
    import torch_resnet

    generator = np.random.default_rng(1)
    images = generator.standard_normal((BATCH, 3, SIDE, SIDE), dtype=np.float32)
    np.savez(folder / "images.npz", images=images, labels=generator.integers(1000, size=BATCH))
    warnings.filterwarnings("ignore", "Exporting a model while it is in training mode")
    torch.onnx.export(
        torch_resnet.build(),
        (torch.from_numpy(images),),
        folder / "model.onnx",
        input_names=["images"],
        output_names=["logits"],
        optimize=False,
        verbose=False,
    )
    return f"sgd:lr={torch_resnet.RATE},momentum={torch_resnet.MOMENTUM}"


def train_in_tandem(job: Job, optimizer: str) -> dict[str, Any]:
    model = [f"{job.folder}/model.onnx", "--loss", "cross_entropy", "--train", "loss", "--optimizer", optimizer]
    feed = ["--feed", f"{job.folder}/images.npz"]
    return tandem("run", *model, "-O", *feed, "--steps", job.steps, "--threads", job.threads)


def compare(settings: Settings) -> list[Comparison]:
    peers = [peer for peer in settings.peers or PEERS if PEERS[peer].script == "torch_gpt.py"]
    if not peers:
        sys.exit("only PyTorch trains ResNet-18 here; add --peer pytorch")
    job = Job(str(settings.folder), ranks=1, threads=2, steps=WARM_UP_STEPS + TIMED_STEPS)
    optimizer = prepare(settings.folder)
    times = Comparison(f"ResNet-18, a step of {BATCH} x {SIDE} x {SIDE} on {job.threads} threads", "ms", 1.2)
    for side in settings.turns(peers):
        if side == TANDEM:
            name, results = side, train_in_tandem(job, optimizer)
            ours = losses_of(results)
        else:
            name, results = PEERS[side].name, train_in_peer(replace(PEERS[side], script="torch_resnet.py"), job)
            require_same_training(ours, losses_of(results), name, RTOL)
        times.add(name, results["step_seconds"][WARM_UP_STEPS:])
    return [times]
