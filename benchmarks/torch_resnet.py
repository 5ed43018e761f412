"""Trains torchvision's ResNet-18 in PyTorch, on the job's images.npz. Every process draws the same first weights."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from job import Job
from torchvision.models import resnet18

RATE = 1e-3
MOMENTUM = 0.9


def build() -> torch.nn.Module:
    torch.manual_seed(1)
    model: torch.nn.Module = resnet18()
    return model.train()


def main() -> None:
    job = Job.from_command_line()
    torch.set_num_threads(job.threads)
    # With the channels last, PyTorch need not rearrange each image for oneDNN.
    layout = torch.channels_last if job.tuned else torch.contiguous_format
    model = build().to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE, momentum=MOMENTUM, fused=True)
    forward = torch.compile(model) if job.compiled else model
    feed = np.load(Path(job.folder) / "images.npz")
    images = torch.from_numpy(feed["images"]).contiguous(memory_format=layout)
    labels = torch.from_numpy(feed["labels"])

    def step() -> float:
        loss = F.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    job.train(step)


if __name__ == "__main__":
    main()
