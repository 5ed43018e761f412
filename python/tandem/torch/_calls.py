"""The calls of tandem.torch."""

from __future__ import annotations

import dataclasses
import os
import secrets
import tempfile
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from tandem import _calls
from tandem._errors import BadInputError
from tandem._library import Fields
from tandem._options import ComparisonOptions, LaunchOptions, to_fields
from tandem._progress import ProgressBar
from tandem._results import Blame, CheckResult, RunResult, Verdict, describe
from tandem.torch._comparison import Comparison, is_fault, lower_reference
from tandem.torch._fake_rank import FakeRank, Mesh, seeded, world_size
from tandem.torch._lowering import Decompositions
from tandem.torch._passes import Pass, PassCrash, Pipeline, Stage, name_of
from tandem.torch._setup_messages import SetupMessages
from tandem.torch._sides import Sides, write_arguments
from tandem.torch._snapshot import Snapshot
from tandem.torch._tracing import Argument, Output, Trace, trace

if TYPE_CHECKING:
    from typing_extensions import Unpack

# It gives a module or a function, and its inputs: a tensor, a tuple of arguments or a dictionary of keywords.
Build = Callable[[DeviceMesh], tuple[Callable[..., Any], Any]]

_ONE_RANK = {"dp": 1}


def check(
    build: Build,
    mesh: Mesh = _ONE_RANK,
    *,
    passes: Sequence[Pass] | Pass = (),
    inductor_config: Mapping[str, Any] | None = None,
    unsharded: Callable[[], tuple[Callable[..., Any], Any]] | None = None,
    decompositions: Decompositions | None = None,
    **options: Unpack[ComparisonOptions],
) -> CheckResult:
    """Traces a model on every rank of a mesh, and says whether passes, or its sharding, change what it computes.

    Args:
      build: It is called once for each rank, with that rank's DeviceMesh.
      mesh: The number of ranks along each axis.
      passes: Functions that edit a rank's joint forward and backward graph.
      inductor_config: If this is given, Inductor's passes run first, with these options of torch._inductor.config.
      unsharded: It builds the same model and the whole batch for one rank, which the ranks together must equal.
      decompositions: What custom ops mean, as functions of other ops.
      **options: The keywords of `tandem.check` that say how the sides are compared.
    """
    passes = [passes] if callable(passes) or isinstance(passes, str) else list(passes)
    if not passes and inductor_config is None and unsharded is None:
        raise BadInputError("there is nothing to check; give `passes`, `inductor_config` or `unsharded`")
    request = _request(options)
    inductor = None
    if inductor_config is not None:
        # Inductor takes seconds to import.
        from tandem.torch._inductor import Inductor

        inductor = Inductor(inductor_config)
    with ProgressBar(options.get("progress")) as bar, seeded(request["seed"]):
        traces = _trace_ranks(build, mesh, request["seed"], bar, inductor.decompositions() if inductor else None)
        pipeline = Pipeline(traces)
        comparison = Comparison(request, decompositions or {}, bar)
        names = [*(["inductor"] if inductor else []), *map(name_of, passes)]
        sharding = None
        if unsharded:
            (whole,) = _trace_ranks(lambda _: unsharded(), _ONE_RANK, request["seed"], bar)
            # A claim and the limits are about the passes, if there are any.
            own = {name: value for name, value in request.items() if not names or name not in ("numerics", "asserts")}
            sharding = Comparison(own, decompositions or {}, bar).with_unsharded(
                whole, traces, pipeline.stages[0].graphs
            )
        if sharding is not None and (not names or sharding.verdict != Verdict.SAME):
            return _finished(sharding, name_of(build), names, traces)

        bar.show("applying the passes")
        try:
            if inductor:
                pipeline.apply_in_parts("inductor", inductor.run)
                pipeline.idle += [] if inductor.has_fired else ["inductor_config"]
            for each in passes:
                pipeline.apply(each)
        except PassCrash as crash:
            message = (
                f"the pass raised an exception on rank {crash.rank}:\n{textwrap.indent(crash.report.rstrip(), '  ')}"
            )
            blame = Blame(pass_name=crash.name, rank=crash.rank, location=crash.location)
            result = CheckResult(Verdict.FAILED, message, request["seed"], blame=blame)
        else:
            result = _compare_stages(comparison, traces, pipeline.stages, pipeline.idle)
        result.unsharded = sharding.margin if sharding is not None else None
        return _finished(result, name_of(build), names, traces)


def compare(
    before: GraphModule | Sequence[GraphModule],
    after: GraphModule | Sequence[GraphModule],
    inputs: Sequence[Any],
    mesh: Mesh | None = None,
    *,
    groups: Sequence[Mapping[str, Sequence[int]]] | None = None,
    decompositions: Decompositions | None = None,
    **options: Unpack[ComparisonOptions],
) -> CheckResult:
    """Compares graphs that you have captured with what a pass has made of them.

    Args:
      before: The reference side: one graph, or a list of them by rank.
      after: The tested side, likewise.
      inputs: The graph's arguments or, with lists of graphs, a list of them by rank.
      mesh: The mesh that the graphs were captured on, which gives their process groups' names.
      groups: In place of `mesh`, for each rank, the members of each of its groups by that group's name.
      decompositions: What custom ops mean, as functions of other ops.
      **options: The keywords of `tandem.check` that say how the sides are compared.
    """
    if isinstance(before, GraphModule) and isinstance(after, GraphModule):
        before, after, inputs = [before], [after], [inputs]
    are_lists = all(isinstance(each, list | tuple) for each in (before, after, inputs))
    if not are_lists or not all(isinstance(graph, GraphModule) for graph in (*before, *after)):
        raise BadInputError("`before` and `after` must each be a GraphModule, or a list of them by rank")
    mesh = mesh or {"dp": len(before)}
    counts = {"mesh": world_size(mesh), "before": len(before), "after": len(after), "inputs": len(inputs)}
    counts |= {"groups": len(groups)} if groups else {}
    if len(set(counts.values())) > 1:
        raise BadInputError(f"the arguments must be for one number of ranks, but are for these: {counts}")
    request = _request(options)
    traces = [_captured(FakeRank(rank, mesh), graph, inputs[rank]) for rank, graph in enumerate(before)]
    for each, names in zip(traces, groups or [], strict=False):
        each.rank.rename_groups(names)
    stages = [Stage("", [Snapshot.of(graph) for graph in graphs]) for graphs in (before, after)]
    is_idle = all(map(Snapshot.is_like, stages[0].graphs, stages[1].graphs))
    with ProgressBar(options.get("progress")) as bar:
        comparison = Comparison(request, decompositions or {}, bar)
        result = _compare_stages(comparison, traces, stages[: 1 if is_idle else 2], ["the rewrite"] if is_idle else [])
    return _finished(result, "captured graphs", [], traces)


def run(
    build: Build,
    mesh: Mesh = _ONE_RANK,
    *,
    seed: int | None = None,
    decompositions: Decompositions | None = None,
    **options: Unpack[LaunchOptions],
) -> RunResult:
    """Runs one step of a model on every rank of a mesh. The results are its outputs, and each gradient as NAME.grad."""
    request = _request(options | {"seed": seed})
    with ProgressBar(options.get("progress")) as bar:
        traces = _trace_ranks(build, mesh, request["seed"], bar)
        sides = Sides(len(traces), decompositions or {}, request["seed"])
        programs = lower_reference(sides, traces, [Snapshot.of(each.graph) for each in traces])
        sides.require_supported()
        with tempfile.TemporaryDirectory(prefix="tandem-", dir=request["temporary_folder"]) as folder:
            request |= write_arguments(folder, traces) | {
                "model": sides.write(os.path.join(folder, "{rank}.tdm"), programs)
            }
            plugins = [*request.get("plugins", []), *sides.plugins]
            return _calls.run_request(request | {"plugins": plugins, "ranks": len(traces)}, bar)


def _request(options: Mapping[str, Any]) -> Fields:
    # A graph has no optimizer, so a second step would only repeat the first.
    return {"steps": 1, "seed": 1 + secrets.randbelow(2**31)} | to_fields(options, ComparisonOptions.__annotations__)


def _trace_ranks(
    build: Build, mesh: Mesh, seed: int, bar: ProgressBar, decompositions: Decompositions | None = None
) -> list[Trace]:
    if isinstance(build, torch.nn.Module) or not callable(build):
        raise BadInputError("pass a function that takes a DeviceMesh and returns the model and its inputs")
    messages = SetupMessages()
    traces = []
    for number in range(world_size(mesh)):
        bar.show(f"tracing rank {number}")
        rank = FakeRank(number, mesh)
        with rank, seeded(seed):
            with messages:
                built = build(rank.mesh)
            traces.append(trace(rank, built, decompositions))
    return traces


def _captured(rank: FakeRank, graph: GraphModule, inputs: Sequence[Any]) -> Trace:
    names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
    values = pytree.tree_leaves(inputs)
    if len(values) != len(names):
        raise BadInputError(f"the graph of rank {rank.rank} takes {len(names)} inputs, but {len(values)} were given")
    for name, value in zip(names, values, strict=True):
        if isinstance(value, torch.Tensor) and (type(value) not in (torch.Tensor, torch.nn.Parameter) or value.is_meta):
            raise BadInputError(f"the input '{name}' must be a plain tensor with data, not a {type(value).__name__}")
    results = pytree.tree_leaves(graph.graph.output_node().args[0])
    outputs = [Output(f"output{index}") for index in range(len(results))]
    return Trace(
        rank, graph, [Argument(name, "input", value) for name, value in zip(names, values, strict=True)], outputs
    )


def _compare_stages(
    comparison: Comparison, traces: Sequence[Trace], stages: Sequence[Stage], idle: Sequence[str]
) -> CheckResult:
    seed = comparison.request["seed"]
    result = comparison.of_stages(traces, stages) if len(stages) > 1 else CheckResult(Verdict.UNTESTED, "", seed)
    result.changed_passes = list(dict.fromkeys(stage.name for stage in stages[1:] if stage.name))
    if idle and not is_fault(result):
        result.verdict = Verdict.UNTESTED
        result.message = (
            f"{' and '.join(map(repr, idle))} changed nothing on any rank; try a model or mesh where it applies"
        )
    if result.verdict == Verdict.SAME and len(traces) > 1 and _are_equal(traces, ("input",)):
        result.not_covered.append("ranks with different batches, since all were given the same inputs")
        first, last = stages[0].graphs, stages[-1].graphs
        are_twins = _are_equal(traces, ("weight", "state")) and len({graph.text for graph in first}) == 1
        if are_twins and _collectives(first) != _collectives(last):
            result.verdict = Verdict.UNTESTED
            result.message = (
                "the collectives have changed, but all ranks compute the same numbers, which would hide a missing "
                "one; give each rank its own part of the batch"
            )
    return result


def _are_equal(traces: Sequence[Trace], kinds: Sequence[str]) -> bool:
    """Whether all ranks have the same arguments of these kinds."""
    first, *others = (
        [torch.as_tensor(each.value) for each in one.arguments if each.kind in kinds and each.value is not None]
        for one in traces
    )
    return all(len(first) == len(other) and all(map(torch.equal, first, other)) for other in others)


def _collectives(graphs: Sequence[Snapshot]) -> list[str]:
    return [step.text for graph in graphs for step in graph.steps if "c10d" in step.op]


def _finished(result: CheckResult, model: str, passes: Sequence[str], traces: Sequence[Trace]) -> CheckResult:
    result.notes += dict.fromkeys(note for each in traces for note in each.notes)
    result._request = {"model": model, "passes": list(passes), "ranks": len(traces)}
    result.text = describe(dataclasses.replace(result, timeline_off=[], timeline_on=[]))["text"]
    return result
