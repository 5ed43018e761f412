"""What the ops with no rule mean, in terms of other ops: PyTorch's own decompositions, and the few that it lacks."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._decomp
import torch._refs  # noqa: F401 (Importing it registers decompositions.)
from torch import Tensor
from torch._prims_common import clone_preserve_strides
from torch.utils._python_dispatch import _disable_current_modes

from tandem.torch._rules import Function, opmath, overloads

# By the name of an overload, such as "aten.add.Tensor".
OWN_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}

# The ops of these namespaces are written in Python. A meta kernel of symm_mem is the op's unfused form.
_PYTHON_KERNELS = {"bucketing": "CPU", "fsdp": "CPU", "symm_mem": "Meta"}


@functools.cache
def composite_kernel_of(op: Any) -> Callable[..., Any] | None:
    """Gives the op's own kernel, if that only calls other ops."""
    key = _PYTHON_KERNELS.get(op.namespace)
    if key and torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), key):
        return functools.partial(op.redispatch, torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key)))
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    is_composite = torch._C._dispatch_has_kernel(op.name()) and has_kernel(composite) and not has_kernel("CPU")
    return functools.partial(op._op_dk, composite) if is_composite else None


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    # A prim's `impl_aten` leads back to ATen.
    found = OWN_DECOMPOSITIONS.get(str(op)) or torch._decomp.decomposition_table.get(op)
    return found or getattr(op, "impl_aten", None)


def _decomposes(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OWN_DECOMPOSITIONS.update(dict.fromkeys(overloads(names), function))
        return function

    return register


def _scatter_into_view(view: Any) -> Callable[..., Tensor]:
    def scatter(x: Tensor, source: Tensor, *arguments: Any) -> Tensor:
        copy = clone_preserve_strides(x) if view == torch.ops.aten.as_strided.default else x.clone()
        view(copy, *arguments).copy_(source)
        return copy

    return scatter


_decomposes("slice_scatter")(_scatter_into_view(torch.ops.aten.slice.Tensor))
_decomposes("as_strided_scatter")(_scatter_into_view(torch.ops.aten.as_strided.default))
_decomposes("select_scatter")(_scatter_into_view(torch.ops.aten.select.int))


@_decomposes("addmm")
def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """PyTorch's own decomposition would hide operands of different types, which the op refuses."""
    if not bias.dtype == a.dtype == b.dtype:
        raise TypeError(f"its operands must have one type, but have {bias.dtype}, {a.dtype} and {b.dtype}")
    bias, a, b = (x.to(opmath(x.dtype)) for x in (bias, a, b))
    product = a @ b if alpha == 1 else alpha * (a @ b)
    return product if beta == 0 else product.add(bias, alpha=beta)


def _for_each_query_head(x: Tensor, query: Tensor) -> Tensor:
    """Gives keys or values in the type of the arithmetic, repeated for the query heads that share them."""
    shared = x.to(opmath(x.dtype)).unsqueeze(2).expand(-1, -1, query.shape[1] // x.shape[1], -1, -1)
    return shared.flatten(1, 2)


def _attention_scores(query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    scores = query.to(opmath(query.dtype)) @ _for_each_query_head(key, query).mT * scale
    if is_causal:
        rows, columns = scores.shape[-2:]
        scores = torch.where(torch.arange(columns) <= torch.arange(rows)[:, None], scores, -math.inf)
    return scores if mask is None else scores + mask


@_decomposes("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    scores = _attention_scores(query, key, is_causal, attn_mask, query.shape[-1] ** -0.5 if scale is None else scale)
    # A query that is masked throughout gives zeros.
    peak = scores.amax(-1, keepdim=True)
    is_masked = peak == -math.inf
    peak = torch.where(is_masked, 0, peak)
    weights = (scores - peak).exp()
    total = torch.where(is_masked, 1, weights.sum(-1, keepdim=True))
    return weights / total @ _for_each_query_head(value, query), (peak + total.log()).squeeze(-1)


@_decomposes("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sum_exp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    def summed_over_query_heads(x: Tensor) -> Tensor:
        return x.unflatten(1, (key.shape[1], -1)).sum(2)

    scale = query.shape[-1] ** -0.5 if scale is None else scale
    gradient = gradient.to(opmath(gradient.dtype))
    weights = (_attention_scores(query, key, is_causal, attn_mask, scale) - log_sum_exp[..., None]).exp()
    weights_gradient = gradient @ _for_each_query_head(value, query).mT
    scores_gradient = weights * (weights_gradient - (gradient * output).sum(-1, keepdim=True)) * scale
    return (
        scores_gradient @ _for_each_query_head(key, query),
        summed_over_query_heads(scores_gradient.mT @ query.to(gradient.dtype)),
        summed_over_query_heads(weights.mT @ gradient),
    )


@_decomposes("upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward")
def _upsample_backward(gradient: Tensor, output_size: Sequence[int], input_size: Sequence[int], *scales: Any) -> Tensor:
    gradient = gradient.to(opmath(gradient.dtype))
    for axis, scale in itertools.zip_longest(range(2, gradient.ndim), scales):
        length, shape = gradient.shape[axis], list(gradient.shape)
        shape[axis] = input_size[axis]
        step = 1 / scale if scale else shape[axis] / length
        sources = (torch.arange(length, dtype=torch.float32) * step).long().clamp(max=shape[axis] - 1)
        gradient = gradient.new_zeros(shape).index_add(axis, sources, gradient)
    return gradient


def _pool_windows(
    x: Tensor,
    counts: Sequence[int],
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    pads_count: bool,
) -> tuple[Tensor, Tensor]:
    """Gives the flat position of each element of each window, and the number of elements that a window averages.

    An element that lies outside the image has the position after its last.
    """
    places, sizes = [], []
    for axis in (-2, -1):
        window, step, pad = (numbers[axis % len(numbers)] for numbers in (size, stride or size, padding))
        along = torch.arange(counts[axis])[:, None] * step - pad + torch.arange(window)
        is_inside = (along >= 0) & (along < x.shape[axis])
        places.append(torch.where(is_inside, along, x.shape[-2] * x.shape[-1]))
        sizes.append((along < x.shape[axis] + pad if pads_count else is_inside).sum(1))
    flat = places[0][:, None, :, None] * x.shape[-1] + places[1][None, :, None, :]
    return flat.flatten(2).clamp(max=x.shape[-2] * x.shape[-1]), sizes[0][:, None] * sizes[1]


@_decomposes("avg_pool2d")
def _average_pool(
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    pads_count: bool = True,
    divisor: int | None = None,
) -> Tensor:
    with _disable_current_modes():
        counts = torch.ops.aten.avg_pool2d(torch.empty(x.shape, device="meta"), size, stride, padding, ceil_mode).shape
    places, sizes = _pool_windows(x, counts, size, stride, padding, pads_count)
    return torch.constant_pad_nd(x.to(opmath(x.dtype)).flatten(-2), [0, 1])[..., places].sum(-1) / (divisor or sizes)


@_decomposes("avg_pool2d_backward")
def _average_pool_backward(gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    size, stride, padding, _, pads_count, divisor = settings
    places, sizes = _pool_windows(x, gradient.shape, size, stride, padding, pads_count)
    shares = (gradient.to(opmath(x.dtype)) / (divisor or sizes))[..., None].expand(*gradient.shape, places.shape[-1])
    sums = shares.new_zeros(*x.shape[:-2], x.shape[-2] * x.shape[-1] + 1)
    return sums.index_add(-1, places.flatten(), shares.flatten(-3))[..., :-1]


@_decomposes("_adaptive_avg_pool2d_backward")
def _adaptive_average_pool_backward(gradient: Tensor, x: Tensor) -> Tensor:
    gradient = gradient.to(opmath(x.dtype))
    for axis in (-2, -1):
        length, count = x.shape[axis], gradient.shape[axis]
        windows, places = torch.arange(count)[:, None], torch.arange(length)
        is_inside = (places >= windows * length // count) & (places * count < (windows + 1) * length)
        shares = gradient.movedim(axis, -1)[..., None] / is_inside.sum(1, keepdim=True)
        gradient = torch.where(is_inside, shares, 0).sum(-2).movedim(-1, axis)
    return gradient


@_decomposes("prims::prepare_softmax_online")
def _prepare_softmax(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    peak = x.amax(dim, keepdim=True)
    return peak, (x - peak).exp().sum(dim, keepdim=True)
