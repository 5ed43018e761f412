"""The rules of elementwise ops, of the ops that make a tensor from nothing, and of random ops."""

import math
from collections.abc import Callable
from typing import Any

import torch

from tandem.torch._program import Number, Value
from tandem.torch._rules import Operand, Result, rule


def _pointwise(names: str, function: Callable[..., Value]) -> None:
    rule(names)(lambda out, *operands: function(*map(out.value, operands)))


def _primitive(op: str) -> Callable[..., Value]:
    return lambda first, *others: first.apply(op, *others)


def _floor(x: Value) -> Value:
    return x.apply("floor") if x.dtype.is_floating_point else x


def _truncate(x: Value) -> Value:
    return (-_floor(-x)).where(x < 0, _floor(x))


def _round(x: Value) -> Value:
    """Halves go to the even neighbour."""
    below = _floor(x)
    if not x.dtype.is_floating_point:
        return x
    goes_up = (x - below > 0.5) | ((x - below).equals(0.5) & ~below.apply("fmod", 2).equals(0))
    return (below + 1).where(goes_up, below)


def _log1p(x: Value) -> Value:
    # The quotient undoes the rounding of 1 + x.
    total = x + 1
    return x.where(total.equals(1) | x.equals(math.inf), total.apply("log") * (x / (total - 1)))


def _expm1(x: Value) -> Value:
    half = (x * 0.5).apply("tanh")
    return (half * 2 / (x.like(1) - half)).where(x.apply("abs") < 1, x.apply("exp") - 1)


def _fmod(a: Value, b: Value) -> Value:
    return a.apply("fmod", b) if a.dtype.is_floating_point else a - a / b * b


def _has_other_sign(rest: Value, divisor: Value) -> Value:
    return ~rest.equals(0) & ~(rest < 0).equals(divisor < 0)


def _remainder(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    return (rest + b).where(_has_other_sign(rest, b), rest)


def _floor_divide(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    quotient = _round((a - rest) / b)
    return (a / b).where(b.equals(0), (quotient - 1).where(_has_other_sign(rest, b), quotient))


for _name in "neg abs exp log sqrt rsqrt tanh sin cos erf sigmoid relu silu maximum minimum".split():
    _pointwise(_name, _primitive(_name))
_pointwise("mul.Tensor mul.Scalar", _primitive("mul"))
_pointwise("floor", _floor)
_pointwise("ceil", lambda x: -_floor(-x))
_pointwise("trunc", _truncate)
_pointwise("round", _round)
_pointwise("sign", lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype))
_pointwise("reciprocal", lambda x: x.like(1) / x)
_pointwise("log1p", _log1p)
_pointwise("expm1", _expm1)
_pointwise("log2", lambda x: x.apply("log") / math.log(2))
_pointwise("log10", lambda x: x.apply("log") / math.log(10))
_pointwise("exp2", lambda x: x.like(2).apply("pow", x))
_pointwise("tan", lambda x: x.apply("sin") / x.apply("cos"))
_pointwise("fmod.Tensor fmod.Scalar", _fmod)
_pointwise("remainder.Tensor remainder.Scalar", _remainder)
_pointwise("floor_divide", _floor_divide)
_pointwise("prims::fma", lambda a, b, c: a * b + c)


def _times(x: Value, alpha: Number) -> Value:
    return x if alpha == 1 else x * alpha


@rule("add.Tensor add.Scalar")
def _add(out: Result, a: Operand, b: Operand, alpha: Number = 1) -> Value:
    return out.value(a) + _times(out.value(b), alpha)


@rule("sub.Tensor sub.Scalar")
def _subtract(out: Result, a: Operand, b: Operand, alpha: Number = 1) -> Value:
    return out.value(a) - _times(out.value(b), alpha)


@rule("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _divide(out: Result, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return _floor_divide(out.value(a), out.value(b))
    quotient = out.value(a) / out.value(b)
    return _truncate(quotient.cast(out.dtype)) if rounding_mode and out.dtype.is_floating_point else quotient


@rule("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(out: Result, base: Operand, exponent: Operand) -> Value:
    x = out.value(base)
    if exponent in (0.5, -0.5):
        return x.apply("sqrt" if exponent == 0.5 else "rsqrt")
    if out.dtype.is_floating_point and exponent not in (1, 2, 3):
        return x.apply("pow", out.value(exponent))
    if isinstance(exponent, Value):
        raise NotImplementedError("its exponents are a tensor of integers")
    product = x if exponent else x.like(1)
    for _ in range(int(exponent) - 1):
        product = product * x
    return product


@rule("gelu")
def _gelu(out: Result, x: Value, approximate: str = "none") -> Value:
    return out.value(x).apply("gelu" if approximate == "tanh" else "gelu_erf")


def _comparison(name: str, function: Callable[[Value, Value], Value]) -> None:
    def compare(out: Result, a: Operand, b: Operand) -> Value:
        # A tensor of no dimensions has less say in the common type.
        samples = [torch.zeros((1,) * min(x.ndim, 1), dtype=x.dtype) if isinstance(x, Value) else x for x in (a, b)]
        common = torch.result_type(*samples)
        dtype = torch.uint8 if common == torch.bool else common
        return function(out.value(a, dtype), out.value(b, dtype))

    rule(f"{name}.Tensor {name}.Scalar")(compare)


_comparison("eq", Value.equals)
_comparison("ne", lambda a, b: ~a.equals(b))
_comparison("lt", Value.__lt__)
_comparison("le", Value.__le__)
_comparison("gt", Value.__gt__)
_comparison("ge", Value.__ge__)


def _logic(name: str, function: Callable[..., Value], bitwise_overloads: str) -> None:
    def logical(out: Result, *operands: Operand) -> Value:
        return function(*(out.value(operand, torch.bool) for operand in operands))

    def bitwise(out: Result, *operands: Operand) -> Value:
        if out.dtype != torch.bool:
            raise NotImplementedError("its operands are integers, not bools")
        return logical(out, *operands)

    rule(f"logical_{name}")(logical)
    rule(f"bitwise_{name}.{bitwise_overloads}")(bitwise)


_logic("and", Value.__and__, "Tensor")
_logic("or", Value.__or__, "Tensor")
_logic("xor", lambda a, b: ~a.equals(b), "Tensor")
_logic("not", Value.__invert__, "default")


@rule("where.self")
def _where(out: Result, condition: Value, a: Operand, b: Operand) -> Value:
    return out.value(a, out.dtype).where(condition.cast(torch.bool), out.value(b, out.dtype))


@rule("clone _to_copy lift_fresh_copy prims::convert_element_type prims::device_put")
def _same_values(out: Result, x: Value, *_: Any, **__: Any) -> Value:
    return x


@rule("copy fill.Tensor fill.Scalar full full_like")
def _second_operand(out: Result, _: Any, source: Operand, *__: Any, **___: Any) -> Value:
    value = out.value(source, out.dtype)
    # A copy may drop leading axes of length 1.
    return value.reshape(value.shape[max(0, value.ndim - len(out.shape)) :])


@rule("scalar_tensor")
def _scalar(out: Result, number: Number, **_: Any) -> Value:
    return out.value(number, out.dtype)


@rule("arange.start_step")
def _arange(out: Result, start: Number, end: Number, step: Number = 1, **_: Any) -> Value:
    if out.dtype == torch.int64:
        start, step = int(start), int(step)
    is_whole = isinstance(start, int) and isinstance(step, int)
    return out.program.iota(out.shape, 0, torch.int64 if is_whole else torch.float64) * step + start


@rule("prims::iota")
def _iota(out: Result, length: int, *, start: int, step: int, **_: Any) -> Value:
    return out.program.iota(out.shape, 0) * step + start


def _draw(out: Result, op: str, **settings: float) -> Value:
    state = out.program.constant(torch.tensor([out.program.seed, 0]))
    dtype = torch.float64 if out.dtype == torch.float64 else torch.float32
    return out.program.add(op, [state], dtype, out.shape, shape=out.shape, dtype=dtype, key=next(out.draws), **settings)


@rule("rand rand_like")
def _rand(out: Result, _: Any, **__: Any) -> Value:
    return _draw(out, "random_uniform")


@rule("randn randn_like")
def _randn(out: Result, _: Any, **__: Any) -> Value:
    return _draw(out, "random_normal")


@rule("uniform")
def _uniform(out: Result, _: Value, low: float = 0.0, high: float = 1.0, **__: Any) -> Value:
    return _draw(out, "random_uniform", low=low, high=high)


@rule("normal_functional")
def _normal(out: Result, _: Value, mean: float = 0.0, std: float = 1.0, **__: Any) -> Value:
    return _draw(out, "random_normal", mean=mean, stddev=std)


@rule("bernoulli bernoulli.p")
def _bernoulli(out: Result, x: Value, p: float | None = None, **_: Any) -> Value:
    drawn = _draw(out, "random_uniform")
    return drawn < out.value(x if p is None else p, drawn.dtype)
