"""Traces one rank's training step as a functional graph of ATen ops, from its parameters and inputs to its results."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from tandem._errors import BadInputError
from tandem.torch._fake_rank import FakeRank
from tandem.torch._functionalize import functionalize
from tandem.torch._program import Shape
from tandem.torch._recorder import Recorder

# What wrappers such as torch.compile and activation checkpointing put into a parameter's name.
_WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module)\.")


@dataclass(frozen=True)
class Place:
    """Where a shard lies in the whole tensor."""

    global_shape: Shape
    offsets: Shape


@dataclass
class Argument:
    name: str
    kind: Literal["input", "weight", "state"]
    # This rank's tensor. A graph that the user has captured may take numbers too.
    value: Any
    place: Place | None = None


@dataclass
class Output:
    name: str
    shape: Shape = ()
    place: Place | None = None
    # Whether it is to be averaged over all ranks before it is compared.
    is_averaged: bool = False


@dataclass
class Trace:
    """One rank's graph, and the meaning of its placeholders and results."""

    rank: FakeRank
    graph: GraphModule
    arguments: list[Argument]
    outputs: list[Output]
    has_backward: bool = False
    notes: list[str] = field(default_factory=list)


def _local(tensor: Tensor) -> Tensor:
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def _place(tensor: Tensor) -> Place | None:
    if not isinstance(tensor, DTensor) or any(placement.is_partial() for placement in tensor.placements):
        return None
    _, offsets = compute_local_shape_and_global_offset(tensor.shape, tensor.device_mesh, tensor.placements)
    # An empty shard may be said to start past the end.
    ends = [whole - own for whole, own in zip(tensor.shape, _local(tensor).shape, strict=True)]
    return Place(tuple(tensor.shape), tuple(map(min, offsets, ends)))


def _named_tensors(nest: Any, prefix: str = "") -> dict[str, Tensor]:
    """Names each tensor in lists and dictionaries by its path."""
    if isinstance(nest, Mapping | list | tuple):
        items = nest.items() if isinstance(nest, Mapping) else enumerate(nest)
        parts = (_named_tensors(item, f"{prefix}.{key}" if prefix else str(key)) for key, item in items)
        return {name: tensor for part in parts for name, tensor in part.items()}
    return {prefix: nest} if isinstance(nest, Tensor) else {}


def _split_inputs(built: Any) -> tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any]]:
    """Each input becomes a tensor of its own, since a situation may change one and not another."""
    if not (isinstance(built, tuple | list) and len(built) == 2 and callable(built[0])):
        raise BadInputError(
            f"`build` must return a model and its inputs, as in `return model, (x, y)`, not {built!r:.80}"
        )
    model, inputs = built
    inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
    inputs = pytree.tree_map_only(Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), inputs)
    if isinstance(inputs, dict):
        return model, (), inputs
    return model, inputs if isinstance(inputs, tuple | list) else (inputs,), {}


def _inputs_by_name(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Tensor]:
    function = model.forward if isinstance(model, torch.nn.Module) else model
    parameters = [] if inspect.isbuiltin(function) else inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += [f"input{index}" for index in range(len(names), len(args))]
    return _named_tensors(dict(zip(names, args, strict=False)) | dict(kwargs))


def _outputs_by_name(result: Any) -> dict[str, Tensor]:
    """The loss is the result called `loss`, or else the first one, if that is a scalar with a gradient."""
    outputs = _named_tensors(result, "" if isinstance(result, Mapping) else "output")
    if not outputs:
        raise BadInputError(f"the model must return tensors, or lists or dictionaries of them, not {result!r:.80}")
    name, first = next(iter(outputs.items()))
    if "loss" in outputs or first.numel() != 1 or not first.requires_grad:
        return outputs
    return {"loss" if key == name else key: tensor for key, tensor in outputs.items()}


def _settled(tensor: Tensor, like: Tensor | None = None) -> Tensor:
    """Completes a DTensor's pending reductions, as its next user would. A gradient is then sharded like its weight."""
    if not isinstance(tensor, DTensor):
        return tensor
    placements = [Replicate() if placement.is_partial() else placement for placement in tensor.placements]
    return tensor.redistribute(placements=like.placements if isinstance(like, DTensor) else placements)


def _unwrapped(model: Any) -> Any:
    return model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model


def _modules_of(model: Any) -> dict[str, torch.nn.Module]:
    """The model itself, or else the modules that a function or a method names, as in `lambda x: net(x).sum()`."""
    if isinstance(model, torch.nn.Module):
        return {"": model}
    named = {"self": getattr(model, "__self__", None)}
    if inspect.isfunction(model):
        found = inspect.getclosurevars(model)
        named = {**found.globals, **found.nonlocals}
    return {name: _unwrapped(each) for name, each in named.items() if isinstance(each, torch.nn.Module)}


def _named_state(model: Any) -> list[tuple[str, Tensor]]:
    stateful = {name: each for name, each in _modules_of(model).items() if [*each.parameters(), *each.buffers()]}
    state: dict[int, tuple[str, Tensor]] = {}
    for name, module in stateful.items():
        prefix = name if len(stateful) > 1 else ""
        for named in (*module.named_parameters(prefix), *module.named_buffers(prefix)):
            state.setdefault(id(named[1]), named)
    return list(state.values())


def _refuse_other_weights(results: Mapping[str, Tensor], trained: Mapping[str, Tensor]) -> None:
    """Such a weight would become a constant, whose gradient nothing compares."""
    known = set(map(id, trained.values()))
    seen, pending = set(), [tensor.grad_fn for tensor in results.values()]
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        seen.add(node)
        if isinstance(weight := getattr(node, "variable", None), torch.nn.Parameter) and id(weight) not in known:
            raise BadInputError(
                f"the function uses a weight of shape {list(weight.shape)} that Tandem cannot find; "
                "return a module that holds it, or pass it as an input"
            )
        pending += [each for each, _ in node.next_functions]


def trace(rank: FakeRank, built: Any, decompositions: Mapping[Any, Any] | None = None) -> Trace:
    """Runs one step of what `build` has returned. Call it with the rank in force."""
    model, args, kwargs = _split_inputs(built)
    module = _unwrapped(model)
    variables = {_WRAPPERS.sub("", name): tensor for name, tensor in _named_state(module)}
    inputs = {
        f"input.{name}" if name in variables else name: x for name, x in _inputs_by_name(module, args, kwargs).items()
    }
    tensors = variables | inputs
    arguments = []
    recorder = Recorder()
    for name, tensor in tensors.items():
        if _local(tensor).device.type != "cpu":
            raise BadInputError(f"'{name}' is on the device {tensor.device}; build the model and its inputs on the CPU")
        kind: Literal["input", "weight", "state"] = (
            "input" if name in inputs else "weight" if tensor.requires_grad else "state"
        )
        arguments.append(Argument(name, kind, _local(tensor).detach().clone(), _place(tensor)))
        recorder.add_input(name, _local(tensor))

    trained = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
    earlier_gradients = [tensor.grad for tensor in trained.values()]
    try:
        for tensor in trained.values():
            tensor.grad = None
        with recorder.recording(), torch.compiler.set_stance("force_eager"):
            results = {name: _settled(tensor) for name, tensor in _outputs_by_name(model(*args, **kwargs)).items()}
            if not _modules_of(module):
                _refuse_other_weights(results, trained)
            has_backward = "loss" in results and results["loss"].requires_grad
            if has_backward:
                results["loss"].backward()
            results |= {f"{name}.grad": _settled(x.grad, x) for name, x in trained.items() if x.grad is not None}
        graph = recorder.finish([_local(tensor) for tensor in results.values()])
    finally:
        # `build` may hand out one model to all ranks, or the user's own.
        for tensor, gradient in zip(trained.values(), earlier_gradients, strict=True):
            tensor.grad = gradient
        for argument, tensor in zip(arguments, tensors.values(), strict=True):
            _local(tensor).data.copy_(argument.value)

    notes = [
        f"The graph keeps the value that {frame.file}:{frame.line} read from a tensor." for frame in recorder.host_reads
    ]
    if trained and not has_backward:
        notes.append("The model gives no scalar loss, so no gradient was compared.")
    outputs = [Output(name, tuple(_local(tensor).shape), _place(tensor)) for name, tensor in results.items()]
    graph = functionalize(graph, [argument.value for argument in arguments], decompositions)
    return Trace(rank, graph, arguments, outputs, has_backward, notes)
