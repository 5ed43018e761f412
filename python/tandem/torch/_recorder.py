"""Records the ATen ops of an eager run as an FX graph.

PyTorch's own tracers follow tensors, and lose those that FSDP2 and DistributedDataParallel keep on the side. This one
follows memory, so it knows a tensor that it has never seen as a view of one that it has.
"""

import contextlib
import operator
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.distributed import _functional_collectives
from torch.distributed.device_mesh import DeviceMesh
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakTensorKeyDictionary

from tandem._errors import UnsupportedError
from tandem.torch._blocking_collectives import FUNCTIONAL_FORMS
from tandem.torch._decompositions import composite_kernel_of
from tandem.torch._inference import tensors_in
from tandem.torch._memory import Layout
from tandem.torch._source import Frame, is_in_users_hook, users_frame
from tandem.torch._variants import written_arguments

aten = torch.ops.aten


@dataclass
class _Memory:
    """What is known of one storage."""

    # Holding it keeps its address from being used again.
    storage: torch.UntypedStorage
    # The first node with each layout.
    views: dict[Layout, Node] = field(default_factory=dict)
    # Whether its contents depend on the inputs and the parameters, and on other ranks.
    has_data: bool = False
    has_remote_data: bool = False


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        # The places where the model has turned data into Python values, on which the graph then depends.
        self.host_reads: dict[Frame, None] = {}
        self._graph = Graph()
        self._constants: dict[str, Tensor] = {}
        self._nodes = WeakTensorKeyDictionary()
        self._memories: dict[int, _Memory] = {}
        # By autograd's number for an op, where it was called. Its backward ops get the same line.
        self._forward_frames: dict[int, Frame] = {}
        # What was drawn, by the generator's state before the draw.
        self._draws: dict[bytes, Node] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            # Eager collectives put off their waits until first use, but passes expect them at once, as when compiling.
            wait = _functional_collectives.wait_tensor
            stack.enter_context(mock.patch.object(_functional_collectives, "_maybe_wrap_tensor", wait))
            stack.enter_context(mock.patch.object(Tensor, "tolist", self._watched(Tensor.tolist)))
            stack.enter_context(mock.patch.object(Tensor, "numpy", self._watched(Tensor.numpy)))
            stack.enter_context(mock.patch.object(DeviceMesh, "__getitem__", _unrecorded(DeviceMesh.__getitem__)))
            stack.enter_context(torch.enable_grad())
            with self:
                yield

    def add_input(self, name: str, tensor: Tensor) -> None:
        node = self._graph.placeholder(name)
        # The graph has made an identifier of the name.
        node.target = node.name
        self._bind(tensor, node)
        self._memory(tensor).has_data = True

    def finish(self, outputs: Sequence[Tensor]) -> GraphModule:
        self._graph.output(tuple(map(self._node, outputs)))
        return _LazyGraphModule(self._constants, self._graph)

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = tensors_in([args, list(kwargs.values())])
        # DTensor works out shapes on tensors that have no data.
        is_faking = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        if is_faking or op.namespace == "profiler" or any(isinstance(x, FakeTensor) or x.is_meta for x in operands):
            return op(*args, **kwargs)
        if any(kind is not Tensor for kind in types):
            return NotImplemented
        if op.namespace == "c10d":
            return self._record_blocking_collective(op, args, kwargs)
        if op.name() == "fsdp::all_gather_copy_in":
            with self:
                return _fill_own_part(*args)
        if op.namespace in ("aten", "fsdp") and (kernel := composite_kernel_of(op)):
            with self:
                return kernel(*args, **kwargs)
        if op == aten.native_batch_norm.default and args[3] is not None and args[5]:
            # This form admits to updating the running statistics.
            op = aten._native_batch_norm_legit.default
        return self._record(op, args, kwargs, operands)

    def _record(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], operands: Sequence[Tensor]) -> Any:
        node_args, node_kwargs = map_aggregate(
            (tuple(args), kwargs), lambda x: self._node(x) if isinstance(x, Tensor) else x
        )
        state = self._random_state(op, kwargs)
        result = op(*args, **kwargs)
        results = tensors_in(result)
        written = written_arguments(op, args, kwargs)
        if not results and not written:
            if torch.Tag.data_dependent_output in op.tags:
                self._note_host_read(operands)
            return result
        if any(tensor.is_meta for tensor in results):
            return result
        is_wait = op == torch.ops._c10d_functional.wait_tensor.default
        if op in (aten.detach.default, aten.lift_fresh.default) or (is_wait and node_args[0].target == op):
            self._bind(result, node_args[0])
            return result
        if is_wait:
            # An alias that turns up later must come from the wait, and not from the collective.
            self._memory(result).views.pop(Layout.of(result), None)
        node_kwargs = {name: value for name, value in node_kwargs.items() if name != "generator"}
        node = self._add(op, *node_args, **node_kwargs)
        if state is not None and state != self._random_state(op, kwargs):
            node = self._drawn(node, state, result)
        if torch.Tag.dynamic_output_shape in op.tags:
            # Indexing has this tag only for the sake of masks.
            node.meta["has_dynamic_shape"] = op != aten.index.Tensor or any(x.dtype == torch.bool for x in operands[1:])
        for index, item in enumerate(result) if isinstance(result, list | tuple) else [(None, result)]:
            if isinstance(item, Tensor):
                self._bind(item, node if index is None else self._add(operator.getitem, node, index))
        self._spread(op, operands, [*results, *written])
        return result

    def _spread(self, op: Any, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        communicates = op.namespace == "_c10d_functional"
        has_data = any(self._memory(operand).has_data for operand in operands)
        has_remote_data = communicates or any(self._memory(operand).has_remote_data for operand in operands)
        for result in results:
            self._memory(result).has_data |= has_data
            self._memory(result).has_remote_data |= has_remote_data
            # The fake group may leave anything in a result. Zeros are valid as indices.
            if communicates and not op.name().endswith(("all_reduce", "broadcast", "wait_tensor")):
                result.zero_()

    def _record_blocking_collective(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        if name not in FUNCTIONAL_FORMS:
            frame = users_frame()
            raise UnsupportedError(f"Tandem cannot trace the collective {name}, at {frame.file}:{frame.line}")
        with self:
            FUNCTIONAL_FORMS[name](*args, **kwargs)
        # The fake group's own futures are empty, but DistributedDataParallel takes its gradients from them.
        future = torch.futures.Future()
        future.set_result(tensors_in(args[0]))
        work = torch._C._distributed_c10d._create_work_from_future(future).boxed()
        return (args[0], work) if len(op._schema.returns) == 2 else work

    def _random_state(self, op: Any, kwargs: dict[str, Any]) -> bytes | None:
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return None
        return bytes((kwargs.get("generator") or torch.default_generator).get_state().tolist())

    def _drawn(self, node: Node, state: bytes, result: Any) -> Node:
        """Activation checkpointing winds the generator back, and so must get the numbers that were drawn before."""
        if not isinstance(result, Tensor):
            return node
        key = state + f"{node.target}{result.shape}{node.args[1:]}".encode()
        if key not in self._draws:
            self._draws[key] = self._add(aten.clone.default, node)
            return node
        is_in_place, args = node.target._schema.is_mutable, node.args
        self._graph.erase_node(node)
        if is_in_place:
            return self._add(aten.copy_.default, args[0], self._draws[key])
        return self._add(aten.clone.default, self._draws[key])

    def _watched(self, method: Any) -> Any:
        def watched(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            if type(tensor) in (Tensor, torch.nn.Parameter):
                self._note_host_read([tensor])
            return method(tensor, *args, **kwargs)

        return watched

    def _note_host_read(self, tensors: Sequence[Tensor]) -> None:
        memories = [self._memory(tensor) for tensor in tensors]
        caller = sys._getframe()
        while caller.f_back and caller.f_globals["__name__"].startswith(("tandem.", "torch._")):
            caller = caller.f_back
        # DTensor reads values only to assert something about them.
        is_assertion = caller.f_globals["__name__"].startswith("torch.distributed.tensor")
        if is_assertion or not any(memory.has_data for memory in memories):
            return
        frame = users_frame()
        if any(memory.has_remote_data for memory in memories):
            raise UnsupportedError(
                f"the model reads a value that depends on other ranks, at {frame.file}:{frame.line}. A trace has no "
                "such value: keep it in a tensor, or compute it without a collective"
            )
        self.host_reads[frame] = None

    def _add(self, op: Any, /, *args: Any, **kwargs: Any) -> Node:
        node = self._graph.call_function(op, args, kwargs)
        backward = torch._C._current_autograd_node()
        frame: Frame | None
        if backward is None:
            frame = users_frame()
            self._forward_frames.setdefault(torch.autograd._get_sequence_nr() - 1, frame)
        else:
            frame = users_frame() if is_in_users_hook() else self._forward_frames.get(backward._sequence_nr())
        if frame:
            node.meta["stack_trace"] = frame.stack_trace
        return node

    def _memory(self, tensor: Tensor) -> _Memory:
        storage = tensor.untyped_storage()
        return self._memories.setdefault(storage._cdata, _Memory(storage))

    def _bind(self, tensor: Tensor, node: Node) -> None:
        memory, layout = self._memory(tensor), Layout.of(tensor)
        memory.views.setdefault(layout, node)
        self._nodes[tensor] = (memory, layout, node)

    def _node(self, tensor: Tensor) -> Node:
        memory, layout = self._memory(tensor), Layout.of(tensor)
        # Assigning to `data` gives a tensor other memory without an op.
        known_memory, known_layout, node = self._nodes.get(tensor, (None, None, None))
        if known_memory is memory and known_layout == layout:
            return node
        if not memory.views:
            whole = tensor if layout.is_dense and len(layout.bytes) == memory.storage.nbytes() else _all_of(tensor)
            memory.views[Layout.of(whole)] = self._constant(whole)
        node = memory.views.get(layout) or self._view(tensor, memory, layout)
        self._bind(tensor, node)
        return node

    def _constant(self, tensor: Tensor) -> Node:
        name = f"constant{len(self._constants)}"
        self._constants[name] = tensor.detach().clone()
        return self._add(aten.lift_fresh_copy.default, self._graph.get_attr(name))

    def _view(self, tensor: Tensor, memory: _Memory, layout: Layout) -> Node:
        """Gives a tensor that no op has made as a view of one that covers it."""
        for other, node in memory.views.items():
            covers = other.bytes.start <= layout.bytes.start and layout.bytes.stop <= other.bytes.stop
            if covers and other.is_dense and other.dtype == layout.dtype:
                vector = self._add(aten.view.default, self._add(aten.permute.default, node, other.order), [other.numel])
                start = layout.offset - other.offset
                break
        else:
            vector, start = self._padded_arguments(tensor, memory), layout.offset
        if tensor.is_contiguous():
            return self._add(
                aten.view.default, self._add(aten.slice.Tensor, vector, 0, start, start + layout.numel), layout.shape
            )
        return self._add(aten.as_strided.default, vector, layout.shape, layout.strides, start)

    def _padded_arguments(self, tensor: Tensor, memory: _Memory) -> Node:
        """Gives a whole storage of which the graph's inputs are parts, as the uneven shards of FSDP2 are."""
        arguments = {layout: node for layout, node in memory.views.items() if node.op == "placeholder"}
        are_runs = all(replace(each, offset=0) == Layout.contiguous(tensor.dtype, each.shape) for each in arguments)
        if not (arguments and are_runs):
            frame = users_frame()
            raise UnsupportedError(f"Tandem cannot tell what a tensor is a view of, at {frame.file}:{frame.line}")
        vector = self._constant(_all_of(tensor))
        for layout, node in arguments.items():
            flat = self._add(aten.view.default, node, [layout.numel])
            vector = self._add(aten.slice_scatter.default, vector, flat, 0, layout.offset, layout.offset + layout.numel)
        return vector


def _unrecorded(method: Any) -> Any:
    """For a method that works on tensors of ranks, which are no part of the model."""

    def unrecorded(*args: Any) -> Any:
        with _disable_current_modes():
            return method(*args)

    return unrecorded


def _fill_own_part(shards: list[Tensor], bucket: Tensor, _: Any, length: int, rank: int) -> tuple[Tensor, Tensor]:
    """FSDP2's own kernel writes each shard by itself, which takes many times as many nodes once it is functional."""
    return bucket.narrow(0, length * rank, length).copy_(torch.cat(shards)), bucket


def _all_of(tensor: Tensor) -> Tensor:
    return tensor.detach().as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
