"""GPT-2 training in PyTorch with its best ordinary settings: DDP over Gloo, fused attention and fused AdamW."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from gpt_job import GptJob, layer_count
from torch import Tensor, nn


class Gpt(nn.Module):
    def __init__(self, job: GptJob) -> None:
        super().__init__()
        self.heads = job.heads
        weights = job.weights()
        self.layers = layer_count(weights)
        self.places = {name: place for place, name in enumerate(weights)}
        # DDP fills its buckets in the reverse of this order, which is the order of use.
        self.weights = nn.ParameterList(nn.Parameter(torch.tensor(weight)) for weight in weights.values())

    def weight(self, name: str) -> Tensor:
        """Through the list: the exporter writes a tensor that is reached otherwise once for each use, untying it."""
        found: Tensor = self.weights[self.places[name]]
        return found

    def norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self.weight(f"{name}.weight"), self.weight(f"{name}.bias"))

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.weight(f"{name}.weight").T, self.weight(f"{name}.bias"))

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        x = F.embedding(tokens, self.weight("wte.weight")) + self.weight("wpe.weight")[: tokens.shape[1]]
        for layer in range(self.layers):
            qkv = self.linear(f"h.{layer}.attn.c_attn", self.norm(f"h.{layer}.ln_1", x))
            q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in qkv.chunk(3, dim=2))
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.linear(f"h.{layer}.attn.c_proj", attended.transpose(1, 2).flatten(2))
            hidden = self.linear(f"h.{layer}.mlp.c_fc", self.norm(f"h.{layer}.ln_2", x))
            x = x + self.linear(f"h.{layer}.mlp.c_proj", F.gelu(hidden, approximate="tanh"))
        logits = F.linear(self.norm("ln_f", x), self.weight("wte.weight"))
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def train(rank: int, job: GptJob) -> None:
    torch.set_num_threads(job.threads)
    model = Gpt(job)
    if job.ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        meeting = "env://" if dist.is_torchelastic_launched() else (Path(job.folder) / "rendezvous").as_uri()
        dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=job.ranks)
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    forward = torch.compile(model) if job.compiled else model
    tokens, labels = (torch.from_numpy(rows).chunk(job.ranks)[rank] for rows in job.batch())

    def step() -> float:
        loss = forward(tokens, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    job.train(step, rank)
    if job.ranks > 1:
        dist.destroy_process_group()


def main() -> None:
    job = GptJob.from_command_line()
    if dist.is_torchelastic_launched():
        train(int(os.environ["RANK"]), job)
    else:
        (Path(job.folder) / "rendezvous").unlink(missing_ok=True)
        torch.multiprocessing.start_processes(train, (job,), nprocs=job.ranks, start_method="fork")


if __name__ == "__main__":
    main()
