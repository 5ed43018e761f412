"""One ONNX file in Tandem and in ONNX Runtime: a real model, and a chain of tiny ops."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from measurement import TANDEM, Comparison, Settings
from tandem_cli import tandem

PEER = "ONNX Runtime"
WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Inference:
    model: Path
    feed: dict[str, Any]
    threads: int
    optimized: bool
    timed_steps: int

    def in_tandem(self, folder: Path) -> tuple[list[float], dict[str, Any]]:
        """The seconds of each step, and the outputs."""
        np.savez(folder / "feed.npz", **self.feed)
        flags = ["--feed", folder / "feed.npz", "--out", folder / "out.npz", "--threads", self.threads]
        flags += ["-O"] if self.optimized else []
        results = tandem("run", self.model, "--steps", WARM_UP_STEPS + self.timed_steps, *flags)
        return results["step_seconds"], dict(np.load(folder / "out.npz"))

    def in_peer(self) -> tuple[list[float], dict[str, Any]]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_ENABLE_ALL if self.optimized else levels.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.model, options, providers=["CPUExecutionProvider"])
        seconds = []
        for _ in range(WARM_UP_STEPS + self.timed_steps):
            start = time.perf_counter()
            values = session.run(None, self.feed)
            seconds.append(time.perf_counter() - start)
        return seconds, {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}

    def compare(self, settings: Settings, times: Comparison, divisor: int = 1) -> list[Comparison]:
        outputs = {}
        for side in settings.turns([PEER]):
            seconds, outputs[side] = self.in_tandem(settings.folder) if side == TANDEM else self.in_peer()
            times.add(side, [value / divisor for value in seconds[WARM_UP_STEPS:]])
        for name, theirs in outputs[PEER].items():
            error = np.abs(outputs[TANDEM][name] - theirs).max() / np.abs(theirs).max()
            print(f"{name} differs from {PEER}'s by {error:.1e} of its largest element")
            if not error <= 1e-4:
                sys.exit(f"Tandem and {PEER} disagree on {self.model}")
        return [times]


def compare_minilm(settings: Settings) -> list[Comparison]:
    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokens = np.random.default_rng(1).integers(1000, 30000, size=(8, 128))
    is_text = np.arange(128) < 128 - 4 * np.arange(8)[:, None]
    feed = {"input_ids": tokens, "attention_mask": is_text.astype(np.int64), "token_type_ids": 0 * tokens}
    work = Inference(model, feed, threads=2, optimized=True, timed_steps=15)
    return work.compare(settings, Comparison("all-MiniLM-L6-v2, 8 x 128 on 2 threads", "ms", 1))


def compare_dispatch(settings: Settings) -> list[Comparison]:
    count = 1000
    nodes = [
        onnx.helper.make_node("Add" if i % 2 else "Mul", [f"h{i}", "h0"], [f"h{i + 1}"], name=f"op{i}")
        for i in range(count)
    ]
    first, last = (onnx.helper.make_tensor_value_info(f"h{i}", onnx.TensorProto.FLOAT, [4]) for i in (0, count))
    graph = onnx.helper.make_graph(nodes, "chain", [first], [last])
    model = settings.folder / "chain.onnx"
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]), model)
    feed = {"h0": np.array([0.5, -0.25, 0.999, -0.75], np.float32)}
    work = Inference(model, feed, threads=1, optimized=False, timed_steps=500)
    return work.compare(settings, Comparison("One op of a chain on 4 floats, unfused", "ns", 10), divisor=count)
