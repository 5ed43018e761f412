"""GPT-2 training in PyTorch with its best ordinary settings: DDP over Gloo, fused attention and fused AdamW."""

import json
import os
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn


class Gpt(nn.Module):
    """Takes its sizes and weights from a checkpoint with Hugging Face's names."""

    def __init__(self, checkpoint: dict[str, Tensor], heads: int) -> None:
        super().__init__()
        tensors = {name.removeprefix("transformer."): t for name, t in checkpoint.items() if t.is_floating_point()}
        self.heads = heads
        self.layers = sum(name.endswith("ln_1.weight") for name in tensors)
        self.named = {name: nn.Parameter(tensor.clone()) for name, tensor in tensors.items()}
        # DDP fills its buckets in the reverse of this order, which should be the order of use.
        parts = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
        layers = [f"h.{layer}.{part}" for layer in range(self.layers) for part in parts] + ["ln_f"]
        order = ["wte.weight", "wpe.weight"] + [f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")]
        self.weights = nn.ParameterList(self.named[name] for name in order)

    def norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self.named[f"{name}.weight"], self.named[f"{name}.bias"])

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.named[f"{name}.weight"].T, self.named[f"{name}.bias"])

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        x = F.embedding(tokens, self.named["wte.weight"]) + self.named["wpe.weight"][: tokens.shape[1]]
        for layer in range(self.layers):
            qkv = self.linear(f"h.{layer}.attn.c_attn", self.norm(f"h.{layer}.ln_1", x))
            q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in qkv.chunk(3, dim=2))
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.linear(f"h.{layer}.attn.c_proj", attended.transpose(1, 2).flatten(2))
            hidden = self.linear(f"h.{layer}.mlp.c_fc", self.norm(f"h.{layer}.ln_2", x))
            x = x + self.linear(f"h.{layer}.mlp.c_proj", F.gelu(hidden, approximate="tanh"))
        logits = F.linear(self.norm("ln_f", x), self.named["wte.weight"])
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def _train_rank(
    rank: int, ranks: int, threads: int, steps: int, heads: int, weights: Path, feed: Path, out: Path
) -> None:
    torch.set_num_threads(threads)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=(out / "rendezvous").as_uri(), rank=rank, world_size=ranks)
    model = Gpt(load_file(weights), heads)
    if ranks > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    tokens, labels = (torch.from_numpy(np.load(feed)[name]).chunk(ranks)[rank] for name in ("tokens", "labels"))
    seconds, losses = [], []
    for _ in range(steps):
        start = time.perf_counter()
        loss = model(tokens, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    (out / f"{rank}.json").write_text(json.dumps({"seconds": seconds, "losses": losses, "peak": peak}))
    dist.destroy_process_group()


def train(ranks: int, threads: int, steps: int, heads: int, weights: Path, feed: Path) -> dict[str, Any]:
    """Returns the same fields as `tandem run --json`. The ranks must divide the batch."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        torch.multiprocessing.spawn(_train_rank, (ranks, threads, steps, heads, weights, feed, out), nprocs=ranks)
        results = [json.loads((out / f"{rank}.json").read_text()) for rank in range(ranks)]
    return {
        "step_seconds": [max(result["seconds"][step] for result in results) for step in range(steps)],
        "scalars": [{"loss": sum(result["losses"][step] for result in results) / ranks} for step in range(steps)],
        "peak_rss_bytes": max(result["peak"] for result in results),
    }
