"""Turns an FX graph into a program, by running it on symbolic tensors."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensor
from torch.fx.node import map_arg
from torch.utils._python_dispatch import TorchDispatchMode

from tandem._errors import BadInputError
from tandem.torch import _array_rules, _pointwise_rules  # noqa: F401 (Importing them fills the table.)
from tandem.torch._collectives import COLLECTIVES, Communication, RingIds
from tandem.torch._decompositions import composite_kernel_of, decomposition_of
from tandem.torch._inference import Inferred, infer, tensors_in
from tandem.torch._memory import Fault, Layout, Storage, Symbolic
from tandem.torch._program import Program, Value, type_text
from tandem.torch._rules import RULES, Result, overloads
from tandem.torch._snapshot import Snapshot, Step
from tandem.torch._variants import functional_form, per_tensor_form, written_arguments

# By an op, or by the packet of its overloads.
Decompositions = Mapping[Any, Callable[..., Any]]

_ALLOCATIONS = overloads("empty.memory_format empty_strided empty_like empty_permuted new_empty new_empty_strided")
_UNDECLARED_VIEWS = overloads("_unsafe_view unsafe_split.Tensor unsafe_split_with_sizes inductor::_reinterpret_tensor")
# These change no tensor.
_IGNORED = overloads("_assert_async _assert_async.msg _assert_scalar _assert_tensor_metadata record_stream")
# The kernels of these go on reading their last two operands after they have begun to write.
_PRODUCTS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::addmm_", "aten::baddbmm", "aten::baddbmm_")


def _nested(function: Callable[[Any], Any], nest: Any) -> Any:
    """Applies a function to each tensor in lists, tuples and dictionaries."""
    if isinstance(nest, (list, tuple)):
        return [item if type(item) is int else _nested(function, item) for item in nest]
    if isinstance(nest, dict):
        return {name: _nested(function, item) for name, item in nest.items()}
    return function(nest) if isinstance(nest, torch.Tensor) else nest


class Lowering(TorchDispatchMode):
    """Lowers one rank's graph. After a Fault, `step` is the node that has it."""

    def __init__(self, program: Program, ring_ids: RingIds, decompositions: Decompositions) -> None:
        super().__init__()
        self.program = program
        self.step: Step | None = None
        # What cannot be lowered, each with the first node that needs it.
        self.unsupported: dict[str, str] = {}
        # For each node, the nodes that have written what it reads.
        self.writers: dict[str, list[str]] = defaultdict(list)
        # The graph's own tensors, by the names of their nodes.
        self.attributes: dict[str, Symbolic] = {}
        self.draws: Iterator[int] = itertools.count()
        self._communication = Communication(self, ring_ids)
        self._decompositions = decompositions
        # The ops that are being decomposed, from the outermost, with their arguments as text.
        self._active: list[tuple[Any, str]] = []

    def run(self, graph: Snapshot, arguments: Sequence[Any]) -> Any:
        """Gives the graph's results. If something is unsupported, they mean nothing."""
        try:
            with torch.no_grad():
                return self._interpret(graph, arguments)
        except NotImplementedError as error:
            self._note_unsupported(self.step.op if self.step else "an argument", error)
        except BadInputError:
            raise
        except Exception as error:
            # An error may well follow from the stand-in for an unsupported op's result.
            if not self.unsupported:
                raise (error if isinstance(error, Fault) else Fault(f"is invalid: {error}")) from error
        return None

    def allocate(self, layout: Layout, value: Value | None = None) -> Symbolic:
        tensor = Symbolic.on(Storage(self.program, layout.bytes.stop), layout, self.program.node)
        if value:
            self.write(tensor, value)
        return tensor

    def read(self, tensor: Symbolic) -> Value:
        reader = self.program.node
        self.writers[reader] += reversed(tensor.memory.writers)
        # The ops that pick out a view's elements belong to the node that made the view.
        self.program.node = tensor.node
        try:
            value = tensor.memory.read(tensor.window)
        finally:
            self.program.node = reader
        if tensor.node != reader:
            self.program.identify(value, tensor.node)
        return value

    def write(self, tensor: Symbolic, value: Value) -> None:
        """Casts the value to the tensor's type, and reshapes or broadcasts it."""
        layout = tensor.window
        value = value.cast(layout.dtype)
        fitted = value.reshape(layout.shape) if value.numel == layout.numel else value.broadcast(layout.shape)
        tensor.memory.write(layout, fitted)
        tensor.node = self.program.node

    def _interpret(self, graph: Snapshot, arguments: Sequence[Any], is_nested: bool = False) -> Any:
        """The ops of a nested graph count as those of the node that calls it."""
        inputs = [step for step in graph.steps if step.kind == "placeholder"]
        if len(inputs) != len(arguments):
            self.step = self.step if is_nested else graph.steps[0]
            raise Fault(f"is in a graph that takes {len(inputs)} inputs, where there are {len(arguments)}")
        results = {step.node: argument for step, argument in zip(inputs, arguments, strict=True)}
        for step in graph.steps:
            if not is_nested:
                self.step, self.program.node = step, step.name
            for node in step.inputs:
                if node not in results:
                    raise Fault(f"uses '{node.name}', which has not been computed by then")
            args, kwargs = map_arg((step.args, step.kwargs), results.__getitem__)
            if step.kind == "output":
                return args[0]
            if step.kind != "placeholder":
                results[step.node] = self._call(step, args, kwargs)
            if not is_nested:
                self._name_results(step, results[step.node])
        raise Fault("ends a graph that has no output node")

    def _name_results(self, step: Step, result: Any) -> None:
        """Names what a node has computed. Its views are named only once they are read, which may not yet be safe."""
        for tensor in tensors_in(result):
            if step.op == "getitem" and not tensor.memory.in_flight:
                tensor.node = step.name
            if tensor is result and tensor.memory.writers[-1:] == [step.name] and not tensor.memory.in_flight:
                self.program.identify(self.read(tensor), step.name)

    def _call(self, step: Step, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        target = step.target
        if step.kind == "get_attr":
            if isinstance(target, Snapshot):
                return lambda *operands: self._interpret(target, operands, is_nested=True)
            if not isinstance(target, torch.Tensor):
                return target
            return self.attributes.setdefault(step.name, self._constant(target))
        if isinstance(target, Snapshot):
            return self._interpret(target, args, is_nested=True)
        if isinstance(target, torch._ops.HigherOrderOperator):
            return self._call_higher_order(target.name(), *args, **kwargs)
        if getattr(target, "_inductor_lowering_function", False):
            raise NotImplementedError("it is a part of Inductor's code generation")
        # Most nodes are views, and this spares them the way through PyTorch's dispatcher.
        if isinstance(target, torch._ops.OpOverload) and target.is_view and not kwargs:
            return self._lower(target, args, kwargs)
        if target is operator.getitem and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        with self:
            if step.kind == "call_method":
                return getattr(args[0], target)(*args[1:], **kwargs)
            return target(*args, **kwargs)

    def _call_higher_order(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "control_deps":
            return args[1](*args[2:], **kwargs)
        if name == "run_and_save_rng_state":
            self.draws, saved = itertools.tee(self.draws)
            with self:
                return [next(saved), args[0](*args[1:], **kwargs)]
        if name == "run_with_rng_state":
            later, self.draws = self.draws, itertools.count(args[0])
            with self:
                result = args[1](*args[2:], **kwargs)
            self.draws = later
            return result
        if name in ("auto_functionalized", "auto_functionalized_v2"):
            with self:
                return getattr(torch._higher_order_ops.auto_functionalize, f"{name}_dense")(*args, **kwargs)
        raise NotImplementedError

    def _constant(self, tensor: torch.Tensor) -> Symbolic:
        if isinstance(tensor, Symbolic):
            return tensor
        if isinstance(tensor, FakeTensor) or tensor.is_meta:
            raise NotImplementedError("it is a constant with no data")
        return self.allocate(Layout.of(torch.empty_like(tensor)), self.program.constant(tensor))

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self._lower(op, *_nested(self._constant, (args, kwargs or {})))

    def _lower(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if str(op) in COLLECTIVES:
            return COLLECTIVES[str(op)](self._communication, *args, **kwargs)
        if str(op) in _IGNORED or op.namespace == "profiler":
            return None
        if expansion := composite_kernel_of(op) or per_tensor_form(op):
            with self:
                return expansion(*args, **kwargs)
        if torch.Tag.inplace_view in op.tags or op.namespace == "c10d":
            raise NotImplementedError
        try:
            expected = infer(op, args, kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException):
            raise NotImplementedError("a shape or a Python number would depend on the data") from None
        operands = tensors_in([args, list(kwargs.values())])
        if written := written_arguments(op, args, kwargs):
            return self._mutate(op, args, kwargs, written)
        listed = expected if isinstance(expected, list) else [expected]
        # A careless fake kernel may return its operand, so only the op's schema says that it is a view.
        is_view = op.is_view or str(op) in _UNDECLARED_VIEWS
        results = [self._tensor(each, operands if is_view else []) for each in listed]
        if not is_view and str(op) not in _ALLOCATIONS:
            self._compute(op, args, kwargs, results)
        if not isinstance(expected, list):
            return results[0]
        return results if len(op._schema.returns) == 1 else tuple(results)

    def _tensor(self, inferred: Inferred | None, operands: Sequence[Symbolic]) -> Symbolic | None:
        """Gives a view of one of the operands or, with none, a new tensor."""
        if inferred is None:
            return None
        if not isinstance(inferred, Inferred):
            raise NotImplementedError("its result is not a tensor")
        if inferred.base is None and operands:
            raise NotImplementedError("it is a view that may copy")
        if inferred.base is None or not operands:
            return self.allocate(inferred.layout)
        base = operands[inferred.base]
        if inferred.layout.numel and inferred.layout.bytes.stop > base.memory.nbytes:
            raise Fault(f"reaches past the end of the storage of '{base.node}'")
        return Symbolic.on(base.memory, inferred.layout, self.program.node)

    def _compute(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], results: list[Symbolic | None]) -> None:
        """Fills the results of an op that changes none of its operands."""
        tensors = tensors_in(results)
        if not tensors:
            raise NotImplementedError("it has no result, and so has an effect")
        if not any(tensor.numel() for tensor in tensors):
            return
        try:
            if str(op) in RULES and not self._users_decomposition(op):
                first = Result(self.program, tensors[0].dtype, tensors[0].window.shape, self.draws)
                values: Any = RULES[str(op)](first, *_nested(self.read, args), **_nested(self.read, kwargs))
            else:
                decomposed = self._decompose(op, args, kwargs)
                if self._users_decomposition(op):
                    _require_alike(op, tensors_in(decomposed), tensors)
                values = _nested(lambda tensor: self.read(self._constant(tensor)), decomposed)
        except NotImplementedError as error:
            if self._active:
                raise
            # The results stay unwritten, and the search for more unsupported ops goes on.
            return self._note_unsupported(str(op), error)
        for result, value in zip(results, values if isinstance(values, list | tuple) else [values], strict=True):
            if result is not None and result.numel():
                self.write(result, value)

    def _mutate(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], written: list[Symbolic]) -> Any:
        functional = functional_form(op)
        if functional is None or self._users_decomposition(op):
            result = self._decompose(op, args, kwargs)
            return result if op._schema.returns else None
        outs = [argument.name for argument in op._schema.arguments if argument.is_out]
        kwargs = {name: value for name, value in kwargs.items() if name not in outs}
        operands = tensors_in([args, list(kwargs.values())])
        for target, operand in itertools.product(written, operands):
            is_read_later = op._schema.name in _PRODUCTS and any(operand is each for each in operands[-2:])
            if target.shares_memory_with(operand) and (target.window != operand.window or is_read_later):
                raise Fault(f"writes over its own operand '{operand.node}' while it still reads it")
        with self:
            results = tensors_in(functional(*args, **kwargs))
        for target, result in zip(written, results, strict=True):
            if target.shape != result.shape:
                raise Fault(f"writes a result of shape {list(result.shape)} to a tensor of shape {list(target.shape)}")
            self.write(target, self.read(result))
        return tuple(written) if len(op._schema.returns) > 1 else written[0] if op._schema.returns else None

    def _users_decomposition(self, op: Any) -> Callable[..., Any] | None:
        return self._decompositions.get(op) or self._decompositions.get(op.overloadpacket)

    def _decompose(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        decomposition = self._users_decomposition(op) or decomposition_of(op)
        # Some decompositions lead back to the call that they started from.
        call = (op, repr((args, kwargs)))
        if decomposition is None or call in self._active:
            raise NotImplementedError(f"it needs {op}" if self._active and op != self._active[0][0] else "")
        self._active.append(call)
        try:
            with self:
                result = decomposition(*args, **kwargs)
        finally:
            self._active.pop()
        if result is NotImplemented:
            raise NotImplementedError
        return result

    def _note_unsupported(self, op: str, error: NotImplementedError) -> None:
        self.unsupported.setdefault(f"{op}, since {error}" if str(error) else op, self.program.node)


def _require_alike(op: Any, given: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> None:
    ours, theirs = ([type_text(each.dtype, each.shape) for each in tensors] for tensors in (given, expected))
    if ours != theirs:
        raise BadInputError(f"the decomposition of {op} gives {', '.join(ours)}, but the op gives {', '.join(theirs)}")
