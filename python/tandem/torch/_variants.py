"""Relates the in-place, `out=` and `_foreach` forms of an op to its plain form."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tandem.torch._inference import tensors_in

# The `_foreach` forms of these apply the plain op to each tensor of their lists.
FOREACH_OPS = "abs add addcdiv addcmul copy div exp lerp mul neg pow reciprocal sqrt sub zero".split()


def written_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    if not op._schema.is_mutable:
        return []
    given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | dict(kwargs)
    names = [each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
    return tensors_in([given.get(name) for name in names])


def _signature(op: Any) -> list[str]:
    return [str(argument.type) for argument in op._schema.arguments if not argument.is_out]


@functools.cache
def functional_form(op: Any) -> Any:
    """Gives the overload that returns what `op` writes to its first operand or to `out`, or None if there is none."""
    name = op.overloadpacket.__name__
    if op.namespace != "aten":
        return None
    stem = name.removesuffix("_")
    for packet in (getattr(torch.ops.aten, each, None) for each in (stem, f"{stem}_functional")):
        for overload in packet.overloads() if packet else []:
            other = getattr(packet, overload)
            is_variant = name != stem or any(argument.is_out for argument in op._schema.arguments)
            if is_variant and not other._schema.is_mutable and _signature(other) == _signature(op):
                return other
    return None


@functools.cache
def per_tensor_form(op: Any) -> Callable[..., Any] | None:
    """Gives a function that does what a `_foreach` op does, one tensor after another."""
    prefix, _, name = op.overloadpacket.__name__.partition("_foreach_")
    if prefix or name.removesuffix("_") not in FOREACH_OPS or op._overloadname.endswith("out"):
        return None

    def call(*args: Any, **kwargs: Any) -> list[torch.Tensor] | None:
        columns = [argument if isinstance(argument, list) else [argument] * len(args[0]) for argument in args]
        results = []
        for row in zip(*columns, strict=True):
            # The plain op takes its factor only by name.
            factor = {"value": row[3]} if name.startswith("addc") and len(row) > 3 else {}
            results.append(getattr(torch.ops.aten, name)(*row[:3], **factor, **kwargs))
        return results if op._schema.returns else None

    return call
