"""Times tandem.torch.check on a two-layer Llama over 4 ranks. Each round is a new process. torch_verdict.sh runs it."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

# The ways in which testing/python/llama.py spreads the model, the mesh, and whether all of Inductor's passes run.
CASES = {
    "one pass, FSDP": (["gathered"], {"dp": 4}, False),
    "one pass, FSDP2 x TP": (["fsdp2", "sp"], {"dp": 2, "tp": 2}, False),
    "Inductor, FSDP": (["gathered"], {"dp": 4}, True),
    "Inductor, FSDP2 x TP": (["fsdp2", "sp"], {"dp": 2, "tp": 2}, True),
}
PHASES = ["imports", "tracing", "passes", "Tandem", "whole process"]


def time_phases(case: str) -> dict[str, float]:
    """Tandem's part is what is left of the call without the other phases: lowering both sides, and comparing them."""
    seconds = {"tracing": 0.0, "passes": 0.0}

    def timed(phase: str, function: Callable[..., object]) -> Callable[..., object]:
        def call(*args: object, **kwargs: object) -> object:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            seconds[phase] += time.perf_counter() - start
            return result

        return call

    start = time.perf_counter()
    import importlib
    from unittest import mock

    from torch._inductor.fx_passes.bucketing import bucket_all_gather
    from torch._inductor.pattern_matcher import stable_topological_sort

    import tandem.torch
    from tandem.torch import _calls, _passes

    ways, mesh, runs_inductor = CASES[case]
    build = importlib.import_module("llama").build(*ways, layers=2)
    if runs_inductor:
        importlib.import_module("tandem.torch._inductor")
    imports = time.perf_counter() - start

    def bucket(module: Any) -> None:  # noqa: ANN401
        bucket_all_gather(module)
        stable_topological_sort(module.graph)

    tested: dict[str, Any] = (
        {"inductor_config": {"bucket_all_gathers_fx": "all"}} if runs_inductor else {"passes": [bucket]}
    )
    with (
        mock.patch.object(_calls, "_trace_ranks", timed("tracing", _calls._trace_ranks)),
        mock.patch.object(_passes.Pipeline, "apply_in_parts", timed("passes", _passes.Pipeline.apply_in_parts)),
    ):
        start = time.perf_counter()
        tandem.torch.check(build, mesh, seed=1, **tested).assert_same()
        call = time.perf_counter() - start
    return seconds | {"imports": imports, "Tandem": call - sum(seconds.values())}


def time_process(case: str) -> dict[str, float]:
    start = time.perf_counter()
    output = subprocess.run([sys.executable, __file__, "--once", case], check=True, stdout=subprocess.PIPE).stdout
    return dict(json.loads(output), **{"whole process": time.perf_counter() - start})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--once", choices=CASES, help="time one case in this process, and print JSON")
    arguments = parser.parse_args()
    if arguments.once:
        print(json.dumps(time_phases(arguments.once)))
        return
    # This round only fills the caches of bytecode and of files.
    time_process(list(CASES)[-1])
    print(f"{'median seconds':22}" + "".join(f"{phase:>15}" for phase in PHASES))
    for case in CASES:
        rounds = [time_process(case) for _ in range(arguments.rounds)]
        medians = [statistics.median(each[phase] for each in rounds) for phase in PHASES]
        print(f"{case:22}" + "".join(f"{median:15.1f}" for median in medians), flush=True)


if __name__ == "__main__":
    main()
