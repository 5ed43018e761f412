"""A GPT training step in Tandem and its peers, from the same weights and tokens; and the time to a verdict."""

import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gpt_job import GptJob
from job import Job
from measurement import HERE, KEEP_MEMORY, TANDEM, Comparison, Settings, output_of
from tandem_cli import losses_of, require_same_losses, tandem

# These plan, compile and warm the caches. They are not timed, and their losses are compared: rounding differences grow
# as training goes on.
WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Peer:
    name: str
    script: str = "torch_gpt.py"
    compiled: bool = False
    # With KEEP_MEMORY, and for PyTorch with OpenBLAS: its own MKL uses no AVX-512 on AMD's processors.
    tuned: bool = False


PEERS = {
    "pytorch": Peer("PyTorch"),
    "compiled": Peer("PyTorch compiled", compiled=True),
    "tuned": Peer("PyTorch tuned", tuned=True),
    "tuned-compiled": Peer("PyTorch tuned and compiled", compiled=True, tuned=True),
    "jax": Peer("JAX", "jax_gpt.py"),
    "tuned-jax": Peer("JAX tuned", "jax_gpt.py", tuned=True),
    "paddle": Peer("PaddlePaddle", "paddle_gpt.py"),
}


@dataclass(frozen=True)
class Workload:
    size: str
    heads: int
    sequence: int
    vocabulary: int
    batch: int
    timed_steps: int
    target: float
    # More of the zoo model's options.
    options: str = ""
    # Whether Tandem gets the model as PyTorch exports it, and not from the zoo.
    imported: bool = False
    ranks: int = 2
    threads: int = 1
    memory_target: float | None = None
    # Over a large vocabulary, the peers' float32 cross-entropy drifts by 7e-4 in three steps: see docs/performance.md.
    rtol: float = 1e-4


TINY = Workload("tiny", heads=4, sequence=32, vocabulary=256, batch=8, timed_steps=200, target=3)
SMALL = Workload("small", heads=4, sequence=128, vocabulary=256, batch=16, timed_steps=10, target=1.35)
SMALL_ON_THREADS = replace(SMALL, ranks=1, threads=2, target=1.25)
DISTILGPT2 = Workload("distilgpt2", 12, 128, 50257, 4, 3, 1.6, memory_target=1 / 0.75, rtol=1e-3)
# No size is a multiple of a vector's.
IMPORTED = replace(
    SMALL,
    heads=5,
    sequence=100,
    vocabulary=300,
    batch=14,
    imported=True,
    options="width=230,heads=5,sequence=100,vocabulary=300,",
)


def prepare(work: Workload, folder: Path, steps: int) -> GptJob:
    text = np.random.default_rng(1).integers(work.vocabulary, size=(work.batch, work.sequence + 1))
    np.savez(folder / "tokens.npz", tokens=text[:, :-1], labels=text[:, 1:])
    model = f"gpt:size={work.size},{work.options}train=false"
    tandem("run", model, "--fetch", "loss", "--seed", 1, "--save", folder / "weights.safetensors")
    job = GptJob(str(folder), work.ranks, work.threads, steps, heads=work.heads)
    if work.imported:
        output_of(sys.executable, HERE / "torch_export.py", job.to_argument())
    return job


def train_in_tandem(work: Workload, job: GptJob) -> dict[str, Any]:
    model = [f"gpt:size={work.size}", "--load", f"{job.folder}/weights.safetensors"]
    if work.imported:
        model = [f"{job.folder}/model.onnx", "--train", "loss", "--optimizer", "adamw"]
    layout = ["--ranks", job.ranks, "--threads", job.threads]
    return tandem("run", *model, "-O", "--steps", job.steps, "--feed", f"{job.folder}/tokens.npz", *layout)


def with_openblas() -> dict[str, str]:
    prefix = output_of("third_party/conda/cached_prefix.sh", "openblas")
    # Left to itself, it takes its AVX2 kernels on some virtual machines that have AVX-512.
    kernels = {"OPENBLAS_CORETYPE": "SkylakeX"} if "avx512vl" in Path("/proc/cpuinfo").read_text() else {}
    return {"LD_PRELOAD": f"{prefix}/lib/libopenblas.so.0"} | kernels


def train_in_peer(peer: Peer, job: Job) -> dict[str, Any]:
    python = sys.executable
    if peer.script == "paddle_gpt.py":
        python = output_of(HERE / "environment.sh", "paddle", HERE / "paddle-requirements.txt")
    # PyTorch's compiled kernels are kept with the peers, for the next run.
    environment = {"OMP_NUM_THREADS": str(job.threads), "TORCHINDUCTOR_CACHE_DIR": str(Path(sys.prefix) / "inductor")}
    if peer.tuned:
        environment |= KEEP_MEMORY | (with_openblas() if peer.script == "torch_gpt.py" else {})
    argument = replace(job, compiled=peer.compiled, tuned=peer.tuned).to_argument()
    output_of(python, HERE / peer.script, argument, **environment)
    return job.collect()


def require_same_training(ours: list[float], theirs: list[float], peer: str, rtol: float) -> None:
    require_same_losses(ours[:WARM_UP_STEPS], theirs[:WARM_UP_STEPS], peer, rtol)
    if not abs(ours[-1] - theirs[-1]) <= 0.1 * (theirs[0] - theirs[-1]):
        sys.exit(f"from a loss of {theirs[0]}, Tandem gets to {ours[-1]} and {peer} to {theirs[-1]}")


def compare_steps(work: Workload, settings: Settings) -> list[Comparison]:
    job = prepare(work, settings.folder, WARM_UP_STEPS + work.timed_steps)
    # PaddlePaddle runs on one rank only.
    peers = [peer for peer in settings.peers or PEERS if peer != "paddle" or work.ranks == 1]
    layout = f"{work.ranks} ranks" if work.ranks > 1 else f"{work.threads} threads"
    model = "GPT from ONNX" if work.imported else f"GPT {work.size}"
    times = Comparison(f"{model}, a step on {layout}", "ms", work.target)
    memory = Comparison(f"{model}, peak memory a rank", "MiB", work.memory_target or 1)
    for side in settings.turns(peers):
        name = side if side == TANDEM else PEERS[side].name
        results = train_in_tandem(work, job) if side == TANDEM else train_in_peer(PEERS[side], job)
        if side == TANDEM:
            ours = losses_of(results)
        else:
            require_same_training(ours, losses_of(results), name, work.rtol)
        times.add(name, results["step_seconds"][WARM_UP_STEPS:])
        # JAX has all ranks in one process.
        if "jax" not in side:
            memory.add(name, [results["peak_rss_bytes"]])
    return [times, memory] if work.memory_target else [times]


def compare_verdict(settings: Settings) -> list[Comparison]:
    """Without Tandem, trying a change off and on takes two launches."""
    job = prepare(TINY, settings.folder, steps=10)
    ours = losses_of(train_in_tandem(TINY, job))[:WARM_UP_STEPS]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    rows = {
        ("--pass", "fuse_all_reduce"): Comparison("A verdict on GPT tiny, for an exact pass", "s", 30),
        ("-O",): Comparison("A verdict on GPT tiny, for -O", "s", 30),
    }
    for side in settings.turns(["torchrun twice"]):
        if side == TANDEM:
            for flags in list(rows) * 3:
                start = time.perf_counter()
                tandem("check", "gpt:size=tiny", "--ranks", 2, *flags)
                rows[flags].add(side, [time.perf_counter() - start])
            continue
        start = time.perf_counter()
        for _ in range(2):
            output_of(*torchrun, "--nproc-per-node=2", HERE / "torch_gpt.py", job.to_argument())
        for row in rows.values():
            row.add(side, [time.perf_counter() - start])
        require_same_losses(ours, losses_of(job.collect())[:WARM_UP_STEPS], "PyTorch")
    return list(rows.values())
