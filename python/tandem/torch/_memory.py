"""PyTorch's mutable memory, on top of Tandem's immutable values.

A tensor is a strided window on a storage, and a storage knows which value each of its bytes holds now. So a view, an
in-place op and `out=` mean just what they do in PyTorch, and every alias sees a write.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from tandem.torch._program import Program, Shape, Value, concat


class Fault(Exception):
    """The graph does something that is invalid, or whose result depends on timing."""


@dataclass(frozen=True)
class Layout:
    """Where a tensor's elements lie in its storage."""

    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        return Layout(tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    @staticmethod
    def contiguous(dtype: torch.dtype, shape: Sequence[int]) -> Layout:
        strides = tuple(math.prod(max(1, length) for length in shape[axis + 1 :]) for axis in range(len(shape)))
        return Layout(dtype, tuple(shape), strides)

    @cached_property
    def numel(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def span(self) -> int:
        """The number of elements from the first to the last, with the gaps between them."""
        reach = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return reach + 1 if self.numel else 0

    @cached_property
    def bytes(self) -> range:
        return range(self.offset * self.dtype.itemsize, (self.offset + self.span) * self.dtype.itemsize)

    @cached_property
    def order(self) -> list[int]:
        """The axes, from the one with the longest stride to the one with the shortest."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @cached_property
    def is_dense(self) -> bool:
        """Whether the elements fill their span, in any order of the axes."""
        expected = 1
        for axis in reversed(self.order):
            if self.shape[axis] != 1 and self.strides[axis] != expected:
                return False
            expected *= self.shape[axis]
        return True

    @property
    def is_expanded(self) -> bool:
        return any(length > 1 and stride == 0 for length, stride in zip(self.shape, self.strides, strict=True))

    def overlaps(self, other: Layout) -> bool:
        shared = range(max(self.bytes.start, other.bytes.start), min(self.bytes.stop, other.bytes.stop))
        if not shared or (self.is_dense and other.is_dense):
            return bool(shared)
        return bool(np.isin(self._addresses(), other._addresses()).any())

    def _addresses(self) -> Any:
        size = self.dtype.itemsize
        addresses = self.offset * size + np.arange(size)
        for length, stride in zip(self.shape, self.strides, strict=True):
            addresses = np.add.outer(np.arange(length if stride else 1) * stride * size, addresses)
        return addresses


class _Piece(NamedTuple):
    """The bytes from `start` on hold the elements of `value`, in row-major order."""

    start: int
    value: Value

    @property
    def stop(self) -> int:
        return self.start + self.value.nbytes

    def cut(self, start: int, stop: int) -> _Piece:
        """Gives the part of the piece that lies within these bytes."""
        start, stop = max(start, self.start), min(stop, self.stop)
        first, end = start - self.start, stop - self.start
        size = self.value.dtype.itemsize
        if end - first == self.value.nbytes:
            return self
        if first % size or end % size:
            return _Piece(start, self.value.bitcast(torch.uint8).slice(0, first, end))
        return _Piece(start, self.value.flatten().slice(0, first // size, end // size))


@dataclass(eq=False)
class Work:
    """A collective that has started. Until it is waited for, it may read its inputs and write its outputs."""

    node: str
    inputs: Sequence[Symbolic]
    outputs: Sequence[Symbolic]

    def start(self) -> None:
        for storage in {tensor.memory for tensor in (*self.inputs, *self.outputs)}:
            storage.in_flight.append(self)

    def finish(self) -> None:
        for storage in {tensor.memory for tensor in (*self.inputs, *self.outputs)}:
            storage.in_flight.remove(self)


class Storage:
    """The memory that a tensor and its views share."""

    def __init__(self, program: Program, nbytes: int) -> None:
        self.nbytes = nbytes
        self.in_flight: list[Work] = []
        # The nodes that have written to it, in order.
        self.writers: list[str] = []
        self._program = program
        self._pieces: list[_Piece] = []
        self._known: dict[Layout, Value] = {}

    def read(self, layout: Layout) -> Value:
        for work in self.in_flight:
            if self._touches(layout, work.outputs):
                raise Fault(f"reads the result of '{work.node}' before its wait_tensor")
        if layout not in self._known:
            self._known[layout] = self._gather(layout)
        return self._known[layout]

    def write(self, layout: Layout, value: Value) -> None:
        for work in self.in_flight:
            if self._touches(layout, (*work.inputs, *work.outputs)):
                raise Fault(
                    f"writes to a buffer that '{work.node}' is still using, before that collective's wait_tensor"
                )
        if layout.numel == 0:
            return
        if layout.is_expanded:
            raise Fault("writes to a tensor in which several elements share one place in memory")
        start, stop = layout.bytes.start, layout.bytes.stop
        if layout.is_dense:
            stored = value.transpose(layout.order)
        else:
            places = self._program.positions(layout.shape, layout.strides).flatten()
            stored = self._vector(start, stop, layout.dtype).scatter(0, places, value.flatten())
        before = [piece.cut(0, start) for piece in self._pieces if piece.start < start]
        after = [piece.cut(stop, self.nbytes) for piece in self._pieces if piece.stop > stop]
        self._pieces = [*before, _Piece(start, stored), *after]
        self._known = {layout: value}
        self.writers.append(self._program.node)

    def wait(self) -> None:
        """As in PyTorch, a wait ends every collective whose result is anywhere in this storage."""
        for work in list(self.in_flight):
            if any(tensor.memory is self for tensor in work.outputs):
                work.finish()

    def _touches(self, layout: Layout, tensors: Sequence[Symbolic]) -> bool:
        return any(tensor.memory is self and tensor.window.overlaps(layout) for tensor in tensors)

    def _vector(self, start: int, stop: int, dtype: torch.dtype) -> Value:
        """Gives these bytes as a vector. Where nothing was written every bit is set, which in a float is a NaN."""
        pieces = [piece.cut(start, stop) for piece in self._pieces if piece.start < stop and piece.stop > start]
        is_aligned = all(edge % dtype.itemsize == 0 for piece in pieces for edge in (piece.start, piece.stop))
        unit = dtype if is_aligned else torch.uint8
        parts = []
        for piece in [*pieces, None]:
            if gap := (piece.start if piece else stop) - start:
                parts.append(
                    self._program.full((gap // unit.itemsize,), math.nan if unit.is_floating_point else -1, unit)
                )
            if piece:
                parts.append(piece.value.bitcast(unit))
                start = piece.stop
        return concat(parts).bitcast(dtype)

    def _gather(self, layout: Layout) -> Value:
        if layout.numel == 0:
            return self._program.full(layout.shape, 0, layout.dtype)
        axes = [axis for axis in layout.order if layout.shape[axis] > 1 and layout.strides[axis] > 0]
        stored = Layout(
            layout.dtype,
            tuple(layout.shape[axis] for axis in axes),
            tuple(layout.strides[axis] for axis in axes),
        )
        vector = self._vector(layout.bytes.start, layout.bytes.stop, layout.dtype)
        value = _strided(vector, stored).transpose(sorted(range(len(axes)), key=axes.__getitem__))
        unexpanded = [length if axis in axes else 1 for axis, length in enumerate(layout.shape)]
        return value.reshape(unexpanded).broadcast(layout.shape)


def _strided(vector: Value, layout: Layout) -> Value:
    """Takes the elements of a layout, whose strides are positive and fall, from the vector that it spans."""
    if layout.is_dense:
        return vector.reshape(layout.shape)
    # If each stride divides the one before, the vector is a larger array, of which the layout is a corner.
    steps = list(zip((layout.shape[0] * layout.strides[0], *layout.strides), (*layout.strides, 1), strict=True))
    corner = (*layout.shape, 1)
    if any(outer % inner or outer // inner < length for (outer, inner), length in zip(steps, corner, strict=True)):
        places = vector.program.positions(layout.shape, layout.strides)
        return vector.gather(0, places.flatten()).reshape(layout.shape)
    array = vector.pad(0, 0, steps[0][0] - vector.numel).reshape(outer // inner for outer, inner in steps)
    for axis, length in enumerate(corner):
        array = array.slice(axis, 0, length)
    return array.reshape(layout.shape)


class Symbolic(torch.Tensor):
    """A tensor with no data. The ops on it become Tandem's."""

    memory: Storage
    window: Layout
    # The FX node that made it or last wrote to it.
    node: str

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def on(memory: Storage, layout: Layout, node: str) -> Symbolic:
        tensor: Symbolic = torch.Tensor._make_wrapper_subclass(
            Symbolic, layout.shape, layout.strides, layout.offset, dtype=layout.dtype, device="cpu"
        )
        tensor.memory, tensor.window, tensor.node = memory, layout, node
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op: Any, *_: Any, **__: Any) -> Any:
        raise RuntimeError(f"{op} was called on a tensor of a graph that is no longer being lowered")

    def __repr__(self) -> str:
        return f"tensor(<{self.node}>, size={self.window.shape}, dtype={self.window.dtype})"

    def shares_memory_with(self, other: Symbolic) -> bool:
        return self.memory is other.memory and self.window.overlaps(other.window)
