"""Asks PyTorch where an op's results lie: their types, shapes and strides, and the operands that they are views of."""

import functools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from tandem.torch._memory import Layout, Symbolic

_FAKE_MODE = FakeTensorMode(allow_fallback_kernels=False)
_FAKE_MODE.cache_enabled = False
_CPU = torch.device("cpu")


class Inferred(NamedTuple):
    layout: Layout
    # The position of the tensor that it is a view of, among those in the op's arguments.
    base: int | None


class _Operand(NamedTuple):
    layout: Layout
    storage_bytes: int


class _Constant(NamedTuple):
    """The type keeps 1, 1.0 and True apart in the cache."""

    kind: type
    value: Any


def tensors_in(nest: Any) -> list[Any]:
    if isinstance(nest, (list, tuple)):
        return [tensor for item in nest if type(item) is not int for tensor in tensors_in(item)]
    return [nest] if isinstance(nest, torch.Tensor) else []


def _described(argument: Any) -> Any:
    if type(argument) is int:
        return argument
    if type(argument) is Symbolic:
        return _Operand(argument.window, argument.memory.nbytes)
    if isinstance(argument, (list, tuple)):
        return tuple(map(_described, argument))
    return _Constant(type(argument), _CPU if isinstance(argument, torch.device) else argument)


def _example(described: Any) -> Any:
    if isinstance(described, int):
        return described
    if isinstance(described, _Constant):
        return described.value
    if not isinstance(described, _Operand):
        return [_example(item) for item in described]
    layout = described.layout
    storage = torch.empty(described.storage_bytes // layout.dtype.itemsize, dtype=layout.dtype, device="meta")
    return FakeTensor(_FAKE_MODE, storage.as_strided(layout.shape, layout.strides, layout.offset), _CPU)


@functools.lru_cache(maxsize=1 << 14)
def _infer(op: Any, arguments: Any, names: tuple[str, ...], keywords: Any) -> Any:
    examples = _example((arguments, keywords))
    storages = [tensor.untyped_storage()._cdata for tensor in tensors_in(examples)]

    def inferred(result: Any) -> Any:
        if isinstance(result, list | tuple):
            return [inferred(item) for item in result]
        if not isinstance(result, torch.Tensor):
            return result
        if result.is_conj() or result.is_neg() or result.layout != torch.strided:
            raise NotImplementedError("its result is not a plain strided tensor")
        storage = result.untyped_storage()._cdata
        return Inferred(Layout.of(result), storages.index(storage) if storage in storages else None)

    # PyTorch would log a traceback for an invalid op, which the verdict reports anyway.
    log = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, log.disabled = log.disabled, True
    try:
        with _FAKE_MODE:
            return inferred(op(*examples[0], **dict(zip(names, examples[1], strict=True))))
    finally:
        log.disabled = was_disabled


def infer(op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Gives an Inferred for each tensor in the op's results. Invalid arguments raise PyTorch's own error."""
    return _infer(op, _described(arguments), tuple(keywords), _described(list(keywords.values())))
