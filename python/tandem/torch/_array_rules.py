"""The rules of reductions, products, convolutions, and the ops that join, pad and index."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tandem.torch._memory import Layout
from tandem.torch._program import Number, Shape, Value, broadcast_shape, concat
from tandem.torch._rules import Operand, Result, opmath, rule

Dims = int | Sequence[int] | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """As in PyTorch, no dimensions stand for all of them, and a scalar takes the dimension 0."""
    listed = [dims] if isinstance(dims, int) else dims
    return [dim % x.ndim for dim in listed] if listed and x.ndim else list(range(x.ndim))


def _with_axis(x: Value) -> Value:
    return x if x.ndim else x.reshape((1,))


def _ordered(x: Value) -> Value:
    return x.cast(torch.uint8) if x.dtype == torch.bool else x


@rule("sum sum.dim_IntList")
def _sum(out: Result, x: Value, dim: Dims = None, keepdim: bool = False, **_: Any) -> Value:
    return out.value(x.cast(out.dtype)).reduce("reduce_sum", _axes(x, dim))


@rule("mean mean.dim")
def _mean(out: Result, x: Value, dim: Dims = None, keepdim: bool = False, **_: Any) -> Value:
    return _sum(out, x, dim) / math.prod(x.shape[axis] for axis in _axes(x, dim))


@rule("prims::var")
def _variance(out: Result, x: Value, dims: Dims, correction: float = 1, **_: Any) -> Value:
    centred = out.value(x) - _mean(out, x, dims)
    count = math.prod(x.shape[axis] for axis in _axes(x, dims))
    return (centred * centred).reduce("reduce_sum", _axes(x, dims)) / max(0, count - correction)


@rule("amax max")
def _maximum(out: Result, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return _ordered(x).reduce("reduce_max", _axes(x, dim))


@rule("amin min")
def _minimum(out: Result, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return _ordered(x).reduce("reduce_min", _axes(x, dim))


@rule("any any.dim any.dims")
def _any(out: Result, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    axes = [] if dim == [] else _axes(x, dim)
    return x.cast(torch.bool).cast(torch.int64).reduce("reduce_sum", axes) > 0


@rule("cumsum")
def _cumulative_sum(out: Result, x: Value, dim: int, **_: Any) -> Value:
    terms = out.value(_with_axis(x).cast(out.dtype))
    return out.program.add("cumsum", [terms], terms.dtype, terms.shape, axis=dim)


def _first_sorted(x: Value, count: int | None, dim: int, descending: bool) -> tuple[Value, Value]:
    x = _with_axis(x)
    order = x.program.add("arg_sort", [_ordered(x)], torch.int64, x.shape, axis=dim, descending=descending)
    order = order if count is None else order.slice(dim, 0, count)
    return x.gather(dim, order), order


@rule("sort sort.stable")
def _sort(out: Result, x: Value, dim: int = -1, descending: bool = False, **_: Any) -> tuple[Value, Value]:
    return _first_sorted(x, None, dim, descending)


@rule("topk")
def _top(out: Result, x: Value, k: int, dim: int = -1, largest: bool = True, *_: Any) -> tuple[Value, Value]:
    return _first_sorted(x, k if x.ndim else 1, dim, largest)


@rule("max.dim")
def _maximum_and_index(out: Result, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    return _first_sorted(x, 1, dim, descending=True)


@rule("min.dim")
def _minimum_and_index(out: Result, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    if not x.dtype.is_floating_point:
        return _first_sorted(x, 1, dim, descending=False)
    # A NaN counts as the minimum too, but sorts as the greatest value.
    negated, index = _first_sorted(-x, 1, dim, descending=True)
    return -negated, index


@rule("argmax")
def _index_of_maximum(out: Result, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _maximum_and_index(out, x.flatten() if dim is None else x, dim or 0)[1]


@rule("argmin")
def _index_of_minimum(out: Result, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _minimum_and_index(out, x.flatten() if dim is None else x, dim or 0)[1]


def _require_one_float_type(*operands: Value) -> None:
    dtypes = sorted({str(operand.dtype) for operand in operands})
    if len(dtypes) > 1:
        raise TypeError(f"its operands must have one type, but have {' and '.join(dtypes)}")
    if not operands[0].dtype.is_floating_point:
        raise NotImplementedError("its operands are integers")


@rule("mm bmm")
def _matmul(out: Result, a: Value, b: Value) -> Value:
    _require_one_float_type(a, b)
    return out.program.add("matmul", [a, b], a.dtype, out.shape, batch_dims=a.ndim - 2)


class _Convolution:
    """The three ops that share one geometry. A transposed convolution is the gradient of an ordinary one."""

    def __init__(self, weight: Value, stride: Shape, padding: Shape, dilation: Shape, groups: int) -> None:
        def by_axis(numbers: Shape) -> list[int]:
            return list(numbers) * (weight.ndim - 2 if len(numbers) == 1 else 1)

        self._weight = weight
        self._strides, self._padding, self._dilations = map(by_axis, (stride, padding, dilation))
        self._settings = {"strides": self._strides, "dilations": self._dilations, "groups": groups}
        self._settings |= {"before": self._padding, "after": self._padding}

    def forward(self, image: Value, shape: Shape) -> Value:
        whole = (*shape[:2], *self._window_counts(image.shape))
        return _corner(
            image.program.add("convolution", [image, self._weight], image.dtype, whole, **self._settings), shape
        )

    def image_gradient(self, gradient: Value, shape: Shape) -> Value:
        operands = [self._weight, self._for_every_window(gradient, shape)]
        settings = self._settings | {"lengths": shape[2:]}
        return gradient.program.add("convolution_input_grad", operands, gradient.dtype, shape, **settings)

    def weight_gradient(self, image: Value, gradient: Value) -> Value:
        operands, shape = [image, self._for_every_window(gradient, image.shape)], self._weight.shape
        settings = self._settings | {"window": shape[2:]}
        return image.program.add("convolution_weight_grad", operands, image.dtype, shape, **settings)

    def _window_counts(self, image_shape: Shape) -> list[int]:
        axes = zip(image_shape[2:], self._weight.shape[2:], self._strides, self._padding, self._dilations, strict=True)
        return [(length + 2 * pad - gap * (size - 1) - 1) // stride + 1 for length, size, stride, pad, gap in axes]

    def _for_every_window(self, gradient: Value, image_shape: Shape) -> Value:
        """The output padding of a transposed convolution may make room for windows that get nothing."""
        for axis, count in enumerate(self._window_counts(image_shape), start=2):
            gradient = gradient.pad(axis, 0, count - gradient.shape[axis])
        return gradient


@rule("convolution")
def _convolution(out: Result, x: Value, weight: Value, bias: Value | None, *geometry: Any) -> Value:
    _require_one_float_type(x, weight)
    stride, padding, dilation, is_transposed, _, groups = geometry
    convolution = _Convolution(out.value(weight), stride, padding, dilation, groups)
    y = (convolution.image_gradient if is_transposed else convolution.forward)(out.value(x), out.shape)
    return y + out.value(bias).reshape((bias.numel, *(1,) * (x.ndim - 2))) if bias else y


@rule("convolution_backward")
def _convolution_backward(out: Result, dy: Value, x: Value, weight: Value, *geometry: Any) -> tuple[Value, ...]:
    _require_one_float_type(dy, x, weight)
    _, stride, padding, dilation, is_transposed, _, groups, _ = geometry
    dy, x, weight = (value.cast(opmath(x.dtype)) for value in (dy, x, weight))
    convolution = _Convolution(weight, stride, padding, dilation, groups)
    bias_gradient = dy.reduce("reduce_sum", [0, *range(2, dy.ndim)])
    if is_transposed:
        return convolution.forward(dy, x.shape), convolution.weight_gradient(dy, x), bias_gradient
    return convolution.image_gradient(dy, x.shape), convolution.weight_gradient(x, dy), bias_gradient


@rule("cat")
def _concatenate(out: Result, parts: Sequence[Value], dim: int = 0) -> Value:
    return concat([part.cast(out.dtype) for part in parts if part.numel], dim)


@rule("constant_pad_nd")
def _pad(out: Result, x: Value, widths: Sequence[int], value: Number = 0) -> Value:
    for axis, before, after in zip(range(x.ndim - 1, -1, -1), widths[::2], widths[1::2], strict=False):
        x = x.pad(axis, max(before, 0), max(after, 0), value)
        x = x.slice(axis, max(-before, 0), x.shape[axis] - max(-after, 0))
    return x


@rule("flip")
def _flip(out: Result, x: Value, dims: Sequence[int]) -> Value:
    for axis in _axes(x, dims) if dims else []:
        x = x.gather(axis, -out.program.iota(x.shape, axis) + (x.shape[axis] - 1))
    return x


@rule("embedding")
def _embedding(out: Result, table: Value, ids: Value, *_: Any) -> Value:
    if not table.dtype.is_floating_point:
        return _index_select(out, table, 0, ids)
    return out.program.add("embedding", [table, ids], table.dtype, out.shape)


@rule("index_select")
def _index_select(out: Result, x: Value, dim: int, index: Value) -> Value:
    x = _with_axis(x)
    along = index.reshape((index.numel, *(1,) * (x.ndim - 1 - dim % x.ndim)))
    return x.gather(dim, along.broadcast(x.shape_with(dim, index.numel)))


def _corner(x: Value, shape: Shape) -> Value:
    for axis, length in enumerate(shape):
        x = x.slice(axis, 0, length)
    return x


@rule("gather")
def _gather(out: Result, x: Value, dim: int, index: Value, **_: Any) -> Value:
    x, index = _with_axis(x), _with_axis(index)
    return _corner(x, index.shape_with(dim, x.shape[dim])).gather(dim, index)


@rule("scatter.src scatter.value")
def _scatter(out: Result, x: Value, dim: int, index: Value, source: Operand, reduction: str = "replace") -> Value:
    if index.numel == 0:
        return x
    x, index = out.value(_with_axis(x)), _with_axis(index)
    updates = out.value(source)
    updates = _corner(updates, index.shape) if updates.ndim else updates.broadcast(index.shape)
    if index.shape_with(dim, 0) == x.shape_with(dim, 0):
        return x.scatter(dim, index, updates, reduction)
    # The indices cover only a corner of the other axes.
    strides = list(Layout.contiguous(x.dtype, x.shape).strides)
    along, strides[dim] = strides[dim], 0
    places = out.program.positions(index.shape, strides) + index.cast(torch.int64) * along
    return x.flatten().scatter(0, places.flatten(), updates.flatten(), reduction)


@rule("scatter_add")
def _scatter_add(out: Result, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(out, x, dim, index, source, "sum")


class _Indexing:
    """Turns `x[indices]` into the choice of rows of a matrix. Its columns run over the axes that have no index."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index}
        if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
            raise NotImplementedError("it has a mask as an index, so its shapes depend on the data")
        others = [axis for axis in range(x.ndim) if axis not in given]
        picked = broadcast_shape(*given.values())
        rest = tuple(x.shape[axis] for axis in others)
        rows = None
        for axis, index in given.items():
            index = index.cast(torch.int64)
            index = (index + x.shape[axis]).where(index < 0, index)
            rows = rows * x.shape[axis] + index if rows else index
        assert rows is not None
        self.order = [*given, *others]
        self.matrix = x.transpose(self.order).reshape((math.prod(x.shape[axis] for axis in given), math.prod(rest)))
        self.rows = rows.reshape((rows.numel, 1)).broadcast((rows.numel, math.prod(rest)))
        # The rows come in this shape. If the indexed axes are neighbours, their axes go back to where those were.
        self.shape = (*picked, *rest)
        lead = min(given) if max(given) - min(given) + 1 == len(given) else 0
        end = len(picked) + lead
        self.result_order = [*range(len(picked), end), *range(len(picked)), *range(end, len(self.shape))]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@rule("index.Tensor _unsafe_index.Tensor")
def _index(out: Result, x: Value, indices: Sequence[Value | None]) -> Value:
    indexing = _Indexing(x, indices)
    return indexing.matrix.gather(0, indexing.rows).reshape(indexing.shape).transpose(indexing.result_order)


@rule("index_put _unsafe_index_put")
def _index_put(
    out: Result, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    x, values = out.value(x), out.value(values)
    *skipped, mask = indices
    if mask and mask.dtype == torch.bool and not any(skipped) and values.numel == 1:
        mask = mask.reshape((*mask.shape, *(1,) * (x.ndim - len(skipped) - mask.ndim)))
        return (x + values.reshape(()) if accumulate else values.reshape(())).where(mask, x)
    indexing = _Indexing(x, indices)
    shape = [indexing.shape[axis] for axis in indexing.result_order]
    values = values.reshape(values.shape[max(0, values.ndim - len(shape)) :]).broadcast(shape)
    updates = values.transpose(_inverse(indexing.result_order)).reshape(indexing.rows.shape)
    matrix = indexing.matrix.scatter(0, indexing.rows, updates, "sum" if accumulate else "replace")
    return matrix.reshape(x.shape[axis] for axis in indexing.order).transpose(_inverse(indexing.order))
