"""Brings a recorded graph into the form that passes expect, which is that of AOTAutograd's joint graphs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx import GraphModule, Interpreter
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.traceback import preserve_node_meta

from tandem._errors import UnsupportedError
from tandem.torch._snapshot import Snapshot


def functionalize(
    graph: GraphModule, inputs: Sequence[torch.Tensor], decompositions: Mapping[Any, Any] | None
) -> GraphModule:
    """Gives a graph with a fake tensor in each node's `meta`, whose only writes are copies to its inputs at its end."""
    _refuse_dynamic_shapes(graph)
    interpreter = Interpreter(graph)
    interpreter.extra_traceback = False

    def run_and_list_changes(*arguments: Any) -> tuple[Any, dict[int, Any]]:
        results = interpreter.run(*arguments)
        changed = [torch._functionalize_has_data_mutation(argument.elem) for argument in arguments]
        return results, {index: argument for index, argument in enumerate(arguments) if changed[index]}

    def run_functionally(*arguments: Any) -> Any:
        results, changes = dispatch_functionalize(run_and_list_changes, FunctionalTensorMode())(*arguments)
        for index, value in changes.items():
            arguments[index].copy_(value)
        return results

    def run(*arguments: Any) -> Any:
        return interpreter.run(*arguments)

    schemas = [node.target._schema for node in graph.graph.nodes if isinstance(node.target, torch._ops.OpOverload)]
    writers = [schema.name for schema in schemas if schema.is_mutable]
    function = torch.func.functionalize(run) if writers else run
    # Only the functionalization that is written in Python, and is several times slower, knows custom ops.
    if not all(name.startswith("aten::") for name in writers):
        function = run_functionally
    with preserve_node_meta(), torch.no_grad(), _use_lazy_graph_module(True):
        traced = make_fx(function, decompositions, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)
    for old, new in zip(*(each.graph.find_nodes(op="placeholder") for each in (graph, traced)), strict=True):
        new._rename(old.name)
        new.target = new.name
    traced.graph.set_codegen(torch.fx.CodeGen())
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced


def _refuse_dynamic_shapes(graph: GraphModule) -> None:
    dynamic = {node.name: node.target for node in graph.graph.nodes if node.meta.get("has_dynamic_shape")}
    if dynamic:
        locations = Snapshot.of(graph).locations
        listing = "".join(f"\n  {op} at {locations[name]}" for name, op in dynamic.items())
        raise UnsupportedError(
            f"the shapes of these results depend on the data; use torch.where or a mask instead:{listing}"
        )
