"""Lowers the functional collectives. Each one claims its buffers from its start until its `wait_tensor`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

from tandem.torch._memory import Fault, Layout, Symbolic, Work
from tandem.torch._program import Shape, Value, concat

if TYPE_CHECKING:
    from tandem.torch._lowering import Lowering

# Tandem's number for each group, by its members. All ranks and both sides share one such table.
RingIds = dict[tuple[int, ...], int]

_REDUCTIONS = {"sum": "sum", "avg": "mean", "max": "max", "min": "min", "product": "product"}


@dataclass
class _Group:
    ring_id: int
    size: int
    # This rank's position in it.
    position: int


def _reduction(name: str) -> str:
    if name not in _REDUCTIONS:
        raise NotImplementedError(f"it reduces by '{name}'")
    return _REDUCTIONS[name]


def _with_rows(tensor: Symbolic, rows: int) -> Shape:
    return (rows, *tensor.window.shape[1:])


def _rows(tensor: Symbolic) -> int:
    return tensor.window.shape[0] if tensor.ndim else 1


class Communication:
    """The public methods take the arguments of the ops of `_c10d_functional` with the same names."""

    def __init__(self, lowering: Lowering, ring_ids: RingIds) -> None:
        self._lowering = lowering
        self._program = lowering.program
        self._ring_ids = ring_ids

    def wait_tensor(self, tensor: Symbolic) -> Symbolic:
        tensor.memory.wait()
        return tensor

    def all_reduce(self, x: Symbolic, reduction: str, group: Any) -> Symbolic:
        return self.all_reduce_coalesced([x], reduction, group)[0]

    def all_reduce_(self, x: Symbolic, reduction: str, group: Any) -> Symbolic:
        return self.all_reduce_coalesced_([x], reduction, group)[0]

    def all_reduce_coalesced(self, inputs: list[Symbolic], reduction: str, group: Any) -> list[Symbolic]:
        return self.all_reduce_coalesced_([self._copy(x) for x in inputs], reduction, group)

    def all_reduce_coalesced_(self, inputs: list[Symbolic], reduction: str, group: Any) -> list[Symbolic]:
        operands = [self._send(x) for x in inputs]
        types = [(operand.dtype, operand.shape) for operand in operands]
        settings = {"reduction": _reduction(reduction), "ring_id": self._group(group).ring_id}
        return self._start([], inputs, self._program.add_op("all_reduce", operands, types, **settings))

    def broadcast(self, x: Symbolic, root: int, group: Any) -> Symbolic:
        return self.broadcast_(self._copy(x), root, group)

    def broadcast_(self, x: Symbolic, root: int, group: Any) -> Symbolic:
        result = self._collective("broadcast", self._send(x), x.numel(), self._group(group), root=root)
        return self._start([], [x], [result])[0]

    def all_gather_into_tensor(self, x: Symbolic, size: int, group: Any) -> Symbolic:
        return self.all_gather_into_tensor_coalesced([x], size, group)[0]

    def all_gather_into_tensor_coalesced(self, inputs: list[Symbolic], size: int, group: Any) -> list[Symbolic]:
        outputs = [self._empty(x, _with_rows(x, _rows(x) * size)) for x in inputs]
        return self._all_gather(inputs, outputs, self._group(group, size))

    def all_gather_into_tensor_out(self, x: Symbolic, size: int, group: Any, *, out: Symbolic) -> Symbolic:
        members = self._group(group, size)
        _require_part(x, out, members)
        return self._all_gather([x], [out], members)[0]

    def reduce_scatter_tensor(self, x: Symbolic, reduction: str, size: int, group: Any) -> Symbolic:
        return self.reduce_scatter_tensor_coalesced([x], reduction, size, group)[0]

    def reduce_scatter_tensor_coalesced(
        self, inputs: list[Symbolic], reduction: str, size: int, group: Any
    ) -> list[Symbolic]:
        for x in inputs:
            if _rows(x) % size:
                raise Fault(f"cannot scatter {_rows(x)} rows evenly over {size} ranks")
        outputs = [self._empty(x, _with_rows(x, _rows(x) // size)) for x in inputs]
        return self._reduce_scatter(inputs, outputs, reduction, self._group(group, size))

    def reduce_scatter_tensor_out(
        self, x: Symbolic, reduction: str, size: int, group: Any, *, out: Symbolic
    ) -> Symbolic:
        members = self._group(group, size)
        _require_part(out, x, members)
        return self._reduce_scatter([x], [out], reduction, members)[0]

    def all_to_all_single(self, x: Symbolic, receives: list[int], sends: list[int], group: Any) -> Symbolic:
        members = self._group(group)
        if sum(sends) != _rows(x) or not len(sends) == len(receives) == members.size:
            raise Fault(f"cannot send {_rows(x)} rows to {members.size} ranks in parts of {sends}")
        width = math.prod(x.shape[1:])
        sizes = {"send_sizes": [rows * width for rows in sends], "recv_sizes": [rows * width for rows in receives]}
        received = self._collective("all_to_all", self._send(x), sum(receives) * width, members, **sizes)
        return self._start([x], [self._empty(x, _with_rows(x, sum(receives)))], [received])[0]

    def _group(self, name: Any, size: int | None = None) -> _Group:
        try:
            group = dist.distributed_c10d._resolve_process_group(name) if isinstance(name, str) else name
        except RuntimeError:
            raise Fault(f"names the process group '{name}', which this rank is not in") from None
        members = tuple(dist.get_process_group_ranks(group))
        if size not in (None, len(members)):
            raise Fault(f"says that its group has {size} ranks, but it has {len(members)}")
        return _Group(self._ring_ids.setdefault(members, len(self._ring_ids)), len(members), group.rank())

    def _empty(self, like: Symbolic, shape: Sequence[int]) -> Symbolic:
        return self._lowering.allocate(Layout.contiguous(like.dtype, shape))

    def _copy(self, x: Symbolic) -> Symbolic:
        """PyTorch copies the operand of an all-reduce or a broadcast at once, so that may then be overwritten."""
        return self._lowering.allocate(Layout.contiguous(x.dtype, x.shape), self._lowering.read(x))

    def _send(self, x: Symbolic) -> Value:
        """Gives a vector with no node's name, since the checker expects ranks to agree on the names that they send."""
        return self._lowering.read(x).renewed((x.numel(),))

    def _collective(self, op: str, operand: Value, length: int, group: _Group, **settings: Any) -> Value:
        return self._program.add(op, [operand], operand.dtype, (length,), ring_id=group.ring_id, **settings)

    def _all_gather(self, inputs: list[Symbolic], outputs: list[Symbolic], group: _Group) -> list[Symbolic]:
        results: dict[int, Value] = {}
        for indices in _by_type(inputs):
            bucket = concat([self._send(inputs[index]) for index in indices])
            rows = self._collective("all_gather", bucket, group.size * bucket.numel, group, axis=0)
            parts = _split(rows.reshape((group.size, bucket.numel)), [inputs[index].numel() for index in indices])
            results.update(zip(indices, parts, strict=True))
        return self._start(inputs, outputs, [results[index] for index in range(len(inputs))])

    def _reduce_scatter(
        self, inputs: list[Symbolic], outputs: list[Symbolic], reduction: str, group: _Group
    ) -> list[Symbolic]:
        results: dict[int, Value] = {}
        for indices in _by_type(inputs):
            rows = [self._send(inputs[index]).reshape((group.size, outputs[index].numel())) for index in indices]
            bucket = concat(rows, axis=1)
            operand = bucket.renewed((bucket.numel,))
            row = self._collective(
                "reduce_scatter", operand, bucket.shape[1], group, axis=0, reduction=_reduction(reduction)
            )
            results.update(zip(indices, _split(row, [outputs[index].numel() for index in indices]), strict=True))
        return self._start(inputs, outputs, [results[index] for index in range(len(inputs))])

    def _start(self, inputs: list[Symbolic], outputs: list[Symbolic], results: Sequence[Value]) -> list[Symbolic]:
        for output, result in zip(outputs, results, strict=True):
            if not output.is_contiguous():
                raise Fault("puts its result in a tensor that is not contiguous, which a collective cannot do")
            self._lowering.write(output, result)
        if len(outputs) == 1:
            self._program.identify(self._lowering.read(outputs[0]), self._program.node)
        # PyTorch copies an operand that is not contiguous.
        Work(self._program.node, [x for x in inputs if x.is_contiguous()], outputs).start()
        return outputs


def _by_type(tensors: Sequence[Symbolic]) -> list[list[int]]:
    """Gives the positions of the tensors of each type. A coalesced call becomes one collective for each."""
    dtypes = dict.fromkeys(tensor.dtype for tensor in tensors)
    return [[index for index, tensor in enumerate(tensors) if tensor.dtype == dtype] for dtype in dtypes]


def _split(value: Value, lengths: Sequence[int]) -> list[Value]:
    return [value.slice(-1, *edges) for edges in itertools.pairwise([0, *itertools.accumulate(lengths)])]


def _require_part(part: Symbolic, whole: Symbolic, group: _Group) -> None:
    """The two may share memory only if the part is at this rank's own place in the whole."""
    if part.dtype != whole.dtype or part.numel() * group.size != whole.numel():
        raise Fault(f"has buffers that do not fit {group.size} ranks: {part!r} and {whole!r}")
    place = whole.window.offset + group.position * part.numel()
    if part.shares_memory_with(whole) and part.window.offset != place:
        raise Fault(
            f"works in place with this rank's part at the offset {part.window.offset}, where it must be at {place}"
        )


# By the name of an overload, such as "_c10d_functional.all_reduce.default".
COLLECTIVES: dict[str, Callable[..., Any]] = {
    f"_c10d_functional.{name}.default": method
    for name, method in vars(Communication).items()
    if not name.startswith("_")
}
# In eager mode this gives a tensor that waits once it is used.
COLLECTIVES["_c10d_functional._wrap_tensor_autograd.default"] = Communication.wait_tensor
