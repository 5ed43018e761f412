"""The table of the ATen ops that become Tandem's directly. All others are views, or decompose into these.

A rule takes a description of the op's first result, and then the op's own arguments, with a Value for each tensor. What
it gives is cast to the result's type, and reshaped or broadcast to its shape. For a case that it does not cover, it
raises NotImplementedError. A rule also serves its op's in-place, `out=` and `_foreach` forms.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tandem.torch._program import Number, Program, Shape, Value

Operand = Value | Number
Function = TypeVar("Function", bound=Callable[..., Any])

# By the name of an overload, such as "aten.add.Tensor".
RULES: dict[str, Callable[..., Value | tuple[Value | None, ...]]] = {}


@dataclass
class Result:
    program: Program
    dtype: torch.dtype
    shape: Shape
    # The keys of random ops. As in PyTorch, what an op draws depends on how many have drawn before it.
    draws: Iterator[int]

    def value(self, operand: Operand, dtype: torch.dtype | None = None) -> Value:
        """Gives an operand in a type, which by default is the one that the op computes in."""
        dtype = dtype or opmath(self.dtype)
        return operand.cast(dtype) if isinstance(operand, Value) else self.program.full((), operand, dtype)


def opmath(dtype: torch.dtype) -> torch.dtype:
    """Gives the type in which PyTorch computes a result: 16-bit floats are widened, and bools are counted."""
    return {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.int64}.get(dtype, dtype)


def overloads(names: str) -> list[str]:
    """Spells out a list such as "neg add.Tensor prims::iota", where the defaults are `aten` and `default`."""
    qualified = [name if "::" in name else f"aten::{name}" for name in names.split()]
    return [(name if "." in name else f"{name}.default").replace("::", ".") for name in qualified]


def rule(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(overloads(names), function))
        return function

    return register
