"""Paddle's programs as the JSON that it saves, and the few ops that this package adds to them."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from typing import Any

import paddle

Json = dict[str, Any]

_FRAME = re.compile(r'\s*File "(.*)", line (\d+)')
_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (paddle.__file__, os.path.dirname(__file__)))
# Paddle's writer has no place for these on a parameter, and raises.
_SCHEDULING_TAGS = ("chunk_id", "op_role", "struct_name", "fwd_recompute_id")


def _location(op: Any) -> str | None:
    """Gives the innermost line of the user's own that was running when the op was made."""
    frames = (_FRAME.match(line) for line in reversed(op.callstack if op.has_attr("op_callstack") else []))
    return next((f"{frame[1]}:{frame[2]}" for frame in frames if frame and not frame[1].startswith(_LIBRARIES)), None)


def _without_keyword_arguments(program: Any) -> Any:
    """Gives a copy that Paddle can save. Its writer drops a block's keyword arguments, so they become data ops."""
    copy = program.clone()
    block = copy.global_block()
    with paddle.static.program_guard(copy):
        for name, value in sorted(block.kwargs().items()):
            if not value.use_empty():
                paddle.pir.set_insertion_point(block.ops[0])
                data = paddle._pir_ops.data(name, value.shape, value.dtype, paddle.base.core.Place())
                data.persistable = program.global_block().kwargs()[name].persistable
                value.replace_all_uses_with(data)
    for op in block.ops:
        for tag in _SCHEDULING_TAGS:
            if op.name() == "builtin.parameter" and op.has_attr(tag):
                op.erase_attr(tag)
    return copy


def to_json(program: Any) -> Json:
    """Saves a program as Paddle does, and gives each op the key "loc" if it is known where it was made."""
    copy = _without_keyword_arguments(program)
    with tempfile.NamedTemporaryFile("r", encoding="utf-8", suffix=".json") as file:
        paddle.base.core.serialize_pir_program(copy, file.name)
        document: Json = json.load(file)
    for saved, op in zip(ops_of(document), copy.global_block().ops, strict=True):
        if location := _location(op):
            saved["loc"] = location
    return document


def ops_of(document: Json) -> list[Json]:
    ops: list[Json] = document["program"]["regions"][0]["blocks"][0]["ops"]
    return ops


def results_of(op: Json) -> list[Json]:
    return [op["O"]] if op["#"] == "p" else op["O"]


def attribute(op: Json, name: str, key: str = "A") -> Any:
    """Gives an attribute's data, or None. Those of the results are under the key "OA"."""
    return next((entry["AT"]["D"] for entry in op.get(key, []) if entry["N"] == name), None)


def variable_of(op: Json) -> str | None:
    """Gives the name of the variable that the op stands for, if it does."""
    if op["#"] == "p":
        return str(op["A"][3])
    persistable = attribute(op, "persistable", "OA")
    return attribute(op, "name") if op["#"] == "1.data" and persistable and persistable[0]["D"] else None


def name_given_by(op: Json) -> str | None:
    """Gives the name under which the op publishes its operand, if it does."""
    key = {"0.shadow_output": "output_name", "0.set_parameter": "parameter_name", "1.fetch": "name"}.get(op["#"])
    return attribute(op, key) if key else None


def shape_of(value: Json) -> list[int]:
    return list(value["TT"]["D"][1])


def tensor_type(element: Json, shape: Sequence[int]) -> Json:
    return {"#": "0.t_dtensor", "D": [element, list(shape), "NCHW", [], 0]}


def reshaped_type(value: Json, shape: Sequence[int]) -> Json:
    return tensor_type(value["TT"]["D"][0], shape)


class OpList:
    """Ops whose values are numbered from 1. A value is an op's result as the file has it, with its id and type."""

    def __init__(self) -> None:
        self.ops: list[Json] = []
        self._value_count = 0

    def new_value(self, type_: Json) -> Json:
        self._value_count += 1
        return {"%": self._value_count, "TT": type_}

    def add(
        self, kind: str, operands: Sequence[Json], type_: Json | None, **attributes: bool | int | str | list[int]
    ) -> Json:
        """Appends an op with one result of that type, or with none, and gives that result."""
        kinds = {bool: "0.a_bool", int: "0.a_i64", str: "0.a_str", list: "1.a_intarray"}
        results = [self.new_value(type_)] if type_ else []
        self.ops.append(
            {
                "#": kind,
                "I": [{"%": operand["%"]} for operand in operands],
                "O": results,
                "A": [{"N": name, "AT": {"#": kinds[type(data)], "D": data}} for name, data in attributes.items()],
            }
        )
        return results[0] if results else {}

    def integers(self, numbers: list[int]) -> Json:
        return self.add("1.full_int_array", [], tensor_type({"#": "0.t_i64"}, [len(numbers)]), value=numbers)

    def vector(self, values: Sequence[Json]) -> Json:
        return self.add("0.combine", values, {"#": "0.t_vec", "D": [value["TT"] for value in values]})
