"""Runs Inductor's joint-graph and post-grad passes on a CPU, with no code generation."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch._inductor import compile_fx, config
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes import fusion_regions, overlap_scheduling, post_grad
from torch._inductor.pattern_matcher import LoweringPatternEntry
from torch._inductor.virtualized import V
from torch.distributed import _symmetric_memory
from torch.fx import GraphModule, Node
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from tandem._errors import BadInputError
from tandem.torch._passes import crash_of
from tandem.torch._snapshot import Snapshot
from tandem.torch._tracing import Trace

Mark = Callable[[str, Snapshot], None]


def _estimated_milliseconds(node: Node, size: int | None = None) -> float:
    """The scheduler would time each op on a GPU. With these times, two matrix products hide a collective."""
    if overlap_scheduling.is_compute_node(node):
        return 0.5
    return 1.0 if "c10d" in str(node.target) and "wait" not in str(node.target) else 0.0


_DEFAULTS = {
    # Otherwise Inductor draws other random numbers than the graph did.
    "fallback_random": True,
    "aten_distributed_optimizations.custom_runtime_estimation": _estimated_milliseconds,
}


class Inductor:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        if unknown := [name for name in settings if name not in config._config]:
            raise BadInputError(f"torch._inductor.config has no option {', '.join(map(repr, unknown))}")
        self._settings = dict(settings)
        # Whether the settings have made a difference on some rank. With none, the default passes are what is tested.
        self.has_fired = not settings

    def decompositions(self) -> dict[Any, Any]:
        with config.patch(_DEFAULTS | self._settings):
            return dict(select_decomp_table())

    def run(self, graph: GraphModule, trace: Trace, mark: Mark) -> GraphModule:
        if self.has_fired:
            return _compile(graph, trace, self._settings, mark)
        ours, plain = (GraphModule(graph, copy.deepcopy(graph.graph)) for _ in range(2))
        ours = _compile(ours, trace, self._settings, mark)
        self.has_fired = not Snapshot.of(ours).is_like(Snapshot.of(_compile(plain, trace, {}, lambda *_: None)))
        return ours


def _compile(graph: GraphModule, trace: Trace, settings: Mapping[str, Any], mark: Mark) -> GraphModule:
    fake_mode = torch._guards.detect_fake_mode([node.meta.get("val") for node in graph.graph.nodes])
    # A lowering pattern puts in a node that only the code generator can read.
    no_lowering = mock.patch.object(LoweringPatternEntry, "apply", lambda *_: None)
    with (
        config.patch(_DEFAULTS | dict(settings)),
        _as_if_on_gpus(),
        no_lowering,
        V.set_fake_mode(fake_mode),
        torch.no_grad(),
    ):
        with _marking_parts(graph, "joint_graph", mark):
            graph = compile_fx._recursive_joint_graph_passes(graph)
        with _marking_parts(graph, "post_grad", mark):
            post_grad.view_to_reshape(graph)
            compile_fx._recursive_post_grad_passes(graph, is_inference=not trace.has_backward)
    return graph


@contextlib.contextmanager
def _as_if_on_gpus() -> Iterator[None]:
    """Without this, async tensor parallelism would do nothing, and the overlap scheduler would query a GPU."""
    with (
        _symmetric_memory._test_mode(),
        mock.patch.object(dist, "is_nccl_available", lambda: True),
        mock.patch.object(overlap_scheduling, "estimate_roofline_runtime_ms", _estimated_milliseconds),
        mock.patch.object(fusion_regions, "estimate_fused_node_costs", lambda *_: {}),
    ):
        yield


@contextlib.contextmanager
def _marking_parts(graph: GraphModule, phase: str, mark: Mark) -> Iterator[None]:
    """Inductor wraps most of its passes in an observer. What happens between those is put down to the phase."""

    def mark_as(name: str) -> None:
        # A pass may leave it to a later one to sort the nodes.
        mark(name, Snapshot.of(graph).in_order())

    def observed(method: Any) -> Any:
        def apply(observer: GraphTransformObserver, function: Any) -> Any:
            if observer.gm is not graph:
                return method(observer, function)
            mark_as(phase)
            name = f"{phase}.{observer.passname}"
            try:
                result = method(observer, function)
            except Exception as error:
                raise crash_of(name, dist.get_rank(), error) from error
            mark_as(name)
            return result

        return apply

    methods = {name: observed(getattr(GraphTransformObserver, name)) for name in ("apply_gm_pass", "apply_graph_pass")}
    with mock.patch.multiple(GraphTransformObserver, **methods):
        yield
    mark_as(phase)
