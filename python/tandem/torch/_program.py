"""Builds a straight line of Tandem's ops, and prints it in the text form of docs/ir.md."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

Shape = tuple[int, ...]
Number = bool | int | float

TYPE_NAMES = {
    torch.bool: "bool",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.uint32: "u32",
    torch.int64: "i64",
    torch.uint64: "u64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
# The op of python/ops/bitcast.cc.
BITCAST = "python.bitcast"


def type_name(dtype: torch.dtype) -> str:
    if dtype not in TYPE_NAMES:
        raise NotImplementedError(f"Tandem has no type for {dtype}")
    return TYPE_NAMES[dtype]


def type_text(dtype: torch.dtype, shape: Iterable[int]) -> str:
    return f"{type_name(dtype)}[{','.join(map(str, shape))}]"


def bytes_of(tensor: torch.Tensor) -> bytes:
    dense = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    return bytes(dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy())


def spelled(attribute: object) -> str:
    """Gives an attribute as the text form has it."""
    match attribute:
        case bool():
            return str(attribute).lower()
        case int() | float():
            return repr(attribute)
        case str():
            return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: f"\\x{ord(found[0]):02x}", attribute) + '"'
        case torch.dtype():
            return spelled(type_name(attribute))
        case torch.Tensor():
            data = base64.b64encode(bytes_of(attribute)).decode()
            return f'dense<{type_text(attribute.dtype, attribute.shape)}>"{data}"'
        case Mapping():
            return "{" + ", ".join(f"{name} = {spelled(item)}" for name, item in attribute.items()) + "}"
        case Sequence():
            return "[" + ", ".join(map(spelled, attribute)) + "]"
    raise TypeError(f"{attribute!r} cannot be an attribute")


@dataclass(eq=False)
class Op:
    name: str
    operands: Sequence[Value]
    attributes: dict[str, Any]
    # The name of the FX node that it comes from.
    node: str
    results: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Value:
    """The result of an op. Its methods add ops to its program, or nothing where those would change nothing."""

    program: Program
    op: Op
    dtype: torch.dtype
    shape: Shape
    # Blame compares the two sides' values of one name. Most values have none.
    name: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return int(self.numel * self.dtype.itemsize)

    def apply(self, op: str, *others: Value | Number, dtype: torch.dtype | None = None) -> Value:
        """Applies an elementwise op. A number takes this value's type."""
        operands = [self, *map(self.like, others)]
        return self.program.add(op, operands, dtype or self.dtype, broadcast_shape(*operands))

    def like(self, other: Value | Number) -> Value:
        return other if isinstance(other, Value) else self.program.full((), other, self.dtype)

    def __neg__(self) -> Value:
        return self.apply("neg")

    def __add__(self, other: Value | Number) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Value | Number) -> Value:
        return self.apply("sub", other)

    def __mul__(self, other: Value | Number) -> Value:
        return self.apply("mul", other)

    def __truediv__(self, other: Value | Number) -> Value:
        return self.apply("div", other)

    def __lt__(self, other: Value | Number) -> Value:
        return self.apply("less", other, dtype=torch.bool)

    def __le__(self, other: Value | Number) -> Value:
        return self.apply("less_equal", other, dtype=torch.bool)

    def __gt__(self, other: Value | Number) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Value | Number) -> Value:
        return self.like(other) <= self

    def __and__(self, other: Value) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Value) -> Value:
        return self.apply("or", other)

    def __invert__(self) -> Value:
        return self.apply("not")

    def equals(self, other: Value | Number) -> Value:
        return self.apply("equal", other, dtype=torch.bool)

    def where(self, condition: Value, otherwise: Value | Number) -> Value:
        operands = [condition, self, self.like(otherwise)]
        return self.program.add("select", operands, self.dtype, broadcast_shape(*operands))

    def cast(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.program.add("cast", [self], dtype, self.shape, dtype=dtype)

    def bitcast(self, dtype: torch.dtype) -> Value:
        """Reads the bytes as a vector of another type."""
        flat = self.flatten()
        if dtype == self.dtype:
            return flat
        # The checker widens every float, which must break a bitcast even between two floats of one size.
        if torch.uint8 not in (dtype, self.dtype):
            flat = flat.bitcast(torch.uint8)
        return self.program.add(BITCAST, [flat], dtype, (self.nbytes // dtype.itemsize,), dtype=dtype)

    def reshape(self, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        source = self.op.operands[0] if self.op.name == "reshape" and not self.name else self
        return source if shape == source.shape else source.renewed(shape)

    def renewed(self, shape: Shape) -> Value:
        """Reshapes with an op of its own, even to the same shape."""
        return self.program.add("reshape", [self], self.dtype, shape, shape=shape)

    def flatten(self) -> Value:
        return self.reshape((self.numel,))

    def transpose(self, order: Iterable[int]) -> Value:
        order = list(order)
        shape = tuple(self.shape[axis] for axis in order)
        long_axes = [axis for axis in order if self.shape[axis] != 1]
        if long_axes == sorted(long_axes):
            return self.reshape(shape)
        return self.program.add("transpose", [self], self.dtype, shape, permutation=order)

    def broadcast(self, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        return self if shape == self.shape else self.program.add("broadcast_to", [self], self.dtype, shape, shape=shape)

    def shape_with(self, axis: int, length: int) -> Shape:
        axis %= self.ndim
        return (*self.shape[:axis], length, *self.shape[axis + 1 :])

    def slice(self, axis: int, start: int, stop: int) -> Value:
        if (start, stop) == (0, self.shape[axis]):
            return self
        shape = self.shape_with(axis, stop - start)
        return self.program.add("slice", [self], self.dtype, shape, axis=axis, start=start, stop=stop)

    def pad(self, axis: int, before: int, after: int, value: Number = 0) -> Value:
        if before == after == 0:
            return self
        shape = self.shape_with(axis, before + self.shape[axis] + after)
        settings = {"axis": axis, "before": before, "after": after, "value": _element(value, self.dtype)}
        return self.program.add("pad", [self], self.dtype, shape, **settings)

    def reduce(self, op: str, axes: Iterable[int]) -> Value:
        """The axes stay, with a length of 1."""
        axes = sorted(axes)
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(self.shape))
        return self.program.add(op, [self], self.dtype, shape, axes=axes, keep_dims=True) if axes else self

    def gather(self, axis: int, indices: Value) -> Value:
        return self.program.add("gather", [self, indices], self.dtype, indices.shape, axis=axis)

    def scatter(self, axis: int, indices: Value, updates: Value, reduction: str = "replace") -> Value:
        operands = [self, indices, updates]
        return self.program.add("scatter", operands, self.dtype, self.shape, axis=axis, reduction=reduction)


def broadcast_shape(*values: Value) -> Shape:
    ndim = max(value.ndim for value in values)
    padded = [(1,) * (ndim - value.ndim) + value.shape for value in values]
    return tuple(0 if 0 in lengths else max(lengths) for lengths in zip(*padded, strict=True))


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    first = parts[0]
    shape = first.shape_with(axis, sum(part.shape[axis] for part in parts))
    return first if len(parts) == 1 else first.program.add("concat", parts, first.dtype, shape, axis=axis)


def _element(number: Number, dtype: torch.dtype) -> int | float:
    """Converts a number as PyTorch does, which wraps an integer round where Tandem would saturate it."""
    if dtype.is_floating_point:
        return float(number)
    if dtype == torch.bool:
        return int(bool(number))
    limits = torch.iinfo(dtype)
    return int((int(number) - limits.min) % 2**limits.bits + limits.min)


class Program:
    """One rank's main program."""

    def __init__(self, prefix: str, seed: int, names_values: bool) -> None:
        """A value with no name gets `prefix` and a number. No other rank or side may have the same prefix."""
        self.seed = seed
        self._prefix = prefix
        self._names_values = names_values
        self._ops: list[Op] = []
        self._names: set[str] = set()
        # The FX node that new ops come from.
        self.node = ""
        # After `text`, the FX node of each value in it.
        self.node_of_value: dict[str, str] = {}

    def add_op(
        self, name: str, operands: Sequence[Value], types: Iterable[tuple[torch.dtype, Shape]], /, **attributes: Any
    ) -> list[Value]:
        op = Op(name, operands, attributes, self.node)
        for dtype, shape in types:
            type_name(dtype)
            op.results.append(Value(self, op, dtype, shape))
        self._ops.append(op)
        return op.results

    def add(
        self, name: str, operands: Sequence[Value], dtype: torch.dtype, shape: Shape, /, **attributes: Any
    ) -> Value:
        return self.add_op(name, operands, [(dtype, shape)], **attributes)[0]

    def full(self, shape: Shape, number: Number, dtype: torch.dtype) -> Value:
        return self.add("fill_constant", [], dtype, shape, shape=shape, dtype=dtype, value=_element(number, dtype))

    def iota(self, shape: Shape, axis: int, dtype: torch.dtype = torch.int64) -> Value:
        return self.add("iota", [], dtype, shape, shape=shape, dtype=dtype, axis=axis)

    def positions(self, shape: Shape, strides: Sequence[int], offset: int = 0) -> Value:
        """Gives the place of each element of a strided tensor in its storage."""
        places = self.full(shape, offset, torch.int64)
        for axis, stride in enumerate(strides):
            places = places + self.iota(shape, axis) * stride
        return places

    def constant(self, tensor: torch.Tensor) -> Value:
        shape = tuple(tensor.shape)
        if tensor.numel() <= 1:
            return self.full(shape, tensor.item() if tensor.numel() else 0, tensor.dtype)
        return self.add("constant", [], tensor.dtype, shape, value=tensor)

    def identify(self, value: Value, name: str) -> None:
        """Names a value, unless it has a name or the name is taken."""
        if self._names_values and not value.name and name not in self._names:
            value.name = name
            self._names.add(name)

    def _live_ops(self, ops: Sequence[Op]) -> list[Op]:
        """Gives the inputs, the outputs, the assignments, the communication, and what those need."""
        needed: set[Op] = set()
        for op in reversed(ops):
            if op in needed or not op.results or "ring_id" in op.attributes:
                needed.add(op)
                needed.update(operand.op for operand in op.operands)
        return [op for op in ops if op in needed or op.name == "input"]

    def text(self, locations: Mapping[str, str], ends: Iterable[tuple[str, str, Value]]) -> str:
        """`locations` has the source line of each FX node. `ends` are more outputs and assignments, by name."""
        last_ops = [Op(op, [value], {"name": name}, "") for op, name, value in ends]
        names: dict[Value, str] = {}
        lines = []
        for op in self._live_ops([*self._ops, *last_ops]):
            for value in op.results:
                name = value.name or f"{self._prefix}.{len(names)}"
                names[value] = "%" + spelled(name)
                self.node_of_value[name] = op.node
            attributes = dict(op.attributes)
            operands = ", ".join(names[operand] for operand in op.operands)
            if op.node:
                attributes |= {"scope": op.node, "loc": locations[op.node]}
            if op.name in ("input", "read", "output", "assign"):
                line = f"{op.name} {spelled(attributes.pop('name'))} {operands}"
            else:
                line = f"{op.name}({operands})"
            if attributes:
                line += " " + spelled(attributes)
            if op.results:
                types = ", ".join(
                    type_text(value.dtype, value.shape) + (f" {spelled(value.attributes)}" if value.attributes else "")
                    for value in op.results
                )
                line = f"{', '.join(names[value] for value in op.results)} = {line} : {types}"
            lines.append(f"  {line}\n")
        return "main {\n" + "".join(lines) + "}\n"
