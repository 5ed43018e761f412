"""A GPT training step in Tandem and its peers, from the same weights and tokens; and the time to a verdict."""

import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gpt_job import Job
from measurement import HERE, TANDEM, Comparison, Settings, output_of
from tandem_cli import losses_of, require_same_losses, tandem

# These plan, compile and warm the caches. They are not timed, and their losses are compared: rounding differences grow
# as training goes on.
WARM_UP_STEPS = 3

PEERS = {"pytorch": "PyTorch", "compiled": "PyTorch compiled", "jax": "JAX", "paddle": "PaddlePaddle"}


@dataclass(frozen=True)
class Workload:
    size: str
    heads: int
    sequence: int
    vocabulary: int
    batch: int
    timed_steps: int
    target: float
    peers: tuple[str, ...] = ("pytorch", "compiled", "jax")
    ranks: int = 2
    threads: int = 1
    memory_target: float | None = None
    # Over a large vocabulary, the peers' float32 cross-entropy drifts by 7e-4 in three steps: see docs/performance.md.
    rtol: float = 1e-4


TINY = Workload("tiny", heads=4, sequence=32, vocabulary=256, batch=8, timed_steps=200, target=3)
SMALL = Workload("small", heads=4, sequence=128, vocabulary=256, batch=16, timed_steps=10, target=1.35)
SMALL_ON_THREADS = replace(SMALL, ranks=1, threads=2, target=1.25, peers=tuple(PEERS))
# Compiling this one takes PyTorch minutes, so that is left to `--peer compiled`.
DISTILGPT2 = Workload("distilgpt2", 12, 128, 50257, 4, 3, 1.6, ("pytorch", "jax"), memory_target=1 / 0.75, rtol=1e-3)


def prepare(work: Workload, folder: Path, steps: int) -> Job:
    text = np.random.default_rng(1).integers(work.vocabulary, size=(work.batch, work.sequence + 1))
    np.savez(folder / "tokens.npz", tokens=text[:, :-1], labels=text[:, 1:])
    model = f"gpt:size={work.size},train=false"
    tandem("run", model, "--fetch", "loss", "--seed", 1, "--save", folder / "weights.safetensors")
    return Job(str(folder), work.heads, work.ranks, work.threads, steps)


def train_in_tandem(work: Workload, job: Job) -> dict[str, Any]:
    files = ["--load", f"{job.folder}/weights.safetensors", "--feed", f"{job.folder}/tokens.npz"]
    layout = ["--ranks", job.ranks, "--threads", job.threads]
    return tandem("run", f"gpt:size={work.size}", "-O", "--steps", job.steps, *files, *layout)


def train_in_peer(peer: str, job: Job) -> dict[str, Any]:
    python = sys.executable
    if peer == "paddle":
        python = output_of(HERE / "environment.sh", "paddle", HERE / "paddle-requirements.txt")
    script = {"jax": "jax_gpt.py", "paddle": "paddle_gpt.py"}.get(peer, "torch_gpt.py")
    argument = replace(job, compiled=peer == "compiled").to_argument()
    # PyTorch's compiled kernels are kept with the peers, for the next run.
    kernels = str(Path(sys.prefix) / "inductor")
    output_of(python, HERE / script, argument, OMP_NUM_THREADS=str(job.threads), TORCHINDUCTOR_CACHE_DIR=kernels)
    return job.collect()


def compare_steps(work: Workload, settings: Settings) -> list[Comparison]:
    job = prepare(work, settings.folder, WARM_UP_STEPS + work.timed_steps)
    peers = settings.peers or list(work.peers)
    if "paddle" in peers and work.ranks > 1:
        print("PaddlePaddle runs on one rank only, and is left out")
        peers = [peer for peer in peers if peer != "paddle"]
    layout = f"{work.ranks} ranks" if work.ranks > 1 else f"{work.threads} threads"
    times = Comparison(f"GPT {work.size}, a step on {layout}", "ms", work.target)
    memory = Comparison(f"GPT {work.size}, peak memory a rank", "MiB", work.memory_target or 1)
    for side in settings.turns(peers):
        results = train_in_tandem(work, job) if side == TANDEM else train_in_peer(side, job)
        name = PEERS.get(side, side)
        if side == TANDEM:
            ours = losses_of(results)[:WARM_UP_STEPS]
        else:
            require_same_losses(ours, losses_of(results)[:WARM_UP_STEPS], name, work.rtol)
        times.add(name, results["step_seconds"][WARM_UP_STEPS:])
        # JAX has all ranks in one process.
        if side != "jax":
            memory.add(name, [results["peak_rss_bytes"]])
    return [times, memory] if work.memory_target else [times]


def compare_verdict(settings: Settings) -> list[Comparison]:
    """Without Tandem, trying a change off and on takes two launches."""
    job = prepare(TINY, settings.folder, steps=10)
    ours = losses_of(train_in_tandem(TINY, job))[:WARM_UP_STEPS]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    times = Comparison("A verdict on GPT tiny", "s", 30)
    for side in settings.turns(["torchrun twice"]):
        for _ in range(3 if side == TANDEM else 1):
            start = time.perf_counter()
            if side == TANDEM:
                tandem("check", "gpt:size=tiny", "--ranks", 2, "--pass", "fuse_all_reduce")
            else:
                for _ in range(2):
                    output_of(*torchrun, "--nproc-per-node=2", HERE / "torch_gpt.py", job.to_argument())
            times.add(side, [time.perf_counter() - start])
        if side != TANDEM:
            require_same_losses(ours, losses_of(job.collect())[:WARM_UP_STEPS], "PyTorch")
    return [times]
