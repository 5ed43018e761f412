"""A small Llama, and the ways in which the tests spread it over ranks."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

HEAD, LENGTH = 8, 8


def rotated(x):
    angles = torch.arange(LENGTH)[:, None] / 10000 ** (torch.arange(0, HEAD, 2) / HEAD)
    first, second = x.float().chunk(2, -1)
    turned = [first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()]
    return torch.cat(turned, -1).type_as(x)


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))

    def forward(self, x):
        q, k, v = (layer(x).unflatten(-1, (-1, HEAD)).transpose(1, 2) for layer in (self.query, self.key, self.value))
        mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.norm1, self.attention = nn.RMSNorm(width, 1e-5), Attention(width)
        self.norm2, self.mlp = nn.RMSNorm(width, 1e-5), FeedForward(width, hidden)

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Llama(nn.Module):
    def __init__(self, layers=1, width=32, hidden=48, vocabulary=64):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.blocks = nn.Sequential(*(Block(width, hidden) for _ in range(layers)))
        self.norm, self.head = nn.RMSNorm(width, 1e-5), nn.Linear(width, vocabulary, bias=False)

    def forward(self, ids, labels):
        logits = self.head(self.norm(self.blocks(self.embedding(ids))))
        # A mean over the labels that are not ignored would differ from the average of the ranks' means.
        return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum") / labels.numel()


def whole(rows=4, **sizes):
    model = Llama(**sizes)
    return model, tuple(torch.randint(model.head.out_features, (rows, LENGTH)) for _ in range(2))


def tensor_parallel(model, mesh, sequence):
    between = Shard(1) if sequence else Replicate()
    plan = {
        "embedding": RowwiseParallel(input_layouts=Replicate(), output_layouts=between),
        "head": ColwiseParallel(input_layouts=between, output_layouts=Replicate()),
    }
    plan |= {f"blocks.*.{name}": ColwiseParallel() for name in ("attention.[qkv]*", "mlp.gate", "mlp.up")}
    plan |= {f"blocks.*.{name}": RowwiseParallel(output_layouts=between) for name in ("attention.out", "mlp.down")}
    if sequence:
        gather = PrepareModuleInput(input_layouts=Shard(1), desired_input_layouts=Replicate())
        plan |= {"blocks.*.attention": gather, "blocks.*.mlp": gather}
        plan |= {name: SequenceParallel(use_local_output=False) for name in ("blocks.*.norm?", "norm")}
    parallelize_module(model, mesh, plan)


class Gathered(nn.Module):
    """FSDP as a compiler wants it: each weight is a DTensor, which is gathered by a collective of its own."""

    def __init__(self, model, mesh, dtype_of=lambda name: None):
        super().__init__()
        self.mesh, self.dtype_of, self.model = mesh, dtype_of, [model]
        self.names = [name for name, _ in model.named_parameters()]
        self.shards = nn.ParameterList(
            distribute_tensor(weight.data, mesh, [Shard(0)]) for weight in model.parameters()
        )

    def forward(self, *inputs):
        weights = {}
        for name, shard in zip(self.names, self.shards, strict=True):
            dtype = self.dtype_of(name)
            gathered = shard.redistribute(
                placements=[Replicate()], forward_dtype=dtype, backward_dtype=dtype and shard.dtype
            )
            weights[name] = gathered.to_local(grad_placements=[Partial("avg")])
        return torch.func.functional_call(self.model[0], weights, inputs)


def average_gradients(model, mesh):
    """Reduces each gradient as DistributedDataParallel does under torch.compile."""
    for weight in model.parameters():
        weight.register_hook(lambda gradient: collectives.all_reduce(gradient / mesh.size(), "sum", mesh))


def build(*ways, **sizes):
    """Gives the `build` function for some of: tp, sp, fsdp2, fsdp2_bf16, gathered, ddp and hooks."""

    def build_llama(mesh):
        model, batch = whole(**sizes)
        if {"tp", "sp"} & set(ways):
            tensor_parallel(model, mesh["tp"], "sp" in ways)
        if "dp" not in mesh.mesh_dim_names:
            return model, batch
        dp = mesh["dp"]
        if {"fsdp2", "fsdp2_bf16"} & set(ways):
            policy = MixedPrecisionPolicy(torch.bfloat16 if "fsdp2_bf16" in ways else None)
            for module in (*model.blocks, model):
                fully_shard(module, mesh=dp, mp_policy=policy)
        if "gathered" in ways:
            model = Gathered(model, dp)
        if "ddp" in ways:
            model = nn.parallel.DistributedDataParallel(model, process_group=dp.get_group())
        if "hooks" in ways:
            average_gradients(model, dp)
        return model, tuple(part.chunk(dp.size())[dp.get_local_rank()] for part in batch)

    return build_llama
