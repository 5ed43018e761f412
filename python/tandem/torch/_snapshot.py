"""A record of an FX graph, which later edits of the graph leave as it is."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.fx import GraphModule, Node


@dataclass(eq=False)
class Step:
    """One node. Its arguments name other nodes, which serve only as keys."""

    node: Node
    name: str
    kind: str
    # For a `get_attr` node this is the attribute itself, with a Snapshot in place of a graph.
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Node]
    stack_trace: str

    @cached_property
    def op(self) -> str:
        if self.kind not in ("call_function", "call_method"):
            return self.kind
        is_overload = isinstance(self.target, torch._ops.OpOverload)
        return str(self.target if is_overload else getattr(self.target, "__name__", self.target))

    @cached_property
    def text(self) -> str:
        arguments = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwargs.items())]
        return f"{self.name} = {self.op}({', '.join(arguments)})"

    def is_like(self, other: Step) -> bool:
        is_untouched = self.args is other.args and self.kwargs is other.kwargs and self.name == other.name
        if not is_untouched and self.text != other.text:
            return False
        ours, theirs = self.target, other.target
        if isinstance(ours, Snapshot) and isinstance(theirs, Snapshot):
            return ours.is_like(theirs)
        if isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor):
            is_alike = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            return is_alike and bool(((ours == theirs) | (ours.isnan() & theirs.isnan())).all())
        return ours is theirs or (type(ours) is type(theirs) and bool(ours == theirs))


@dataclass(eq=False)
class Snapshot:
    steps: list[Step]

    @staticmethod
    def of(module: GraphModule) -> Snapshot:
        def target_of(node: Node) -> Any:
            if node.op not in ("get_attr", "call_module"):
                return node.target
            found: Any = module
            for name in node.target.split("."):
                found = getattr(found, name, None)
            if isinstance(found, GraphModule):
                return Snapshot.of(found)
            return found.detach().clone() if isinstance(found, torch.Tensor) else found

        return Snapshot(
            [
                Step(
                    n, n.name, n.op, target_of(n), n.args, n.kwargs, n.all_input_nodes, n.meta.get("stack_trace") or ""
                )
                for n in module.graph.nodes
            ]
        )

    def is_like(self, other: Snapshot) -> bool:
        return len(self.steps) == len(other.steps) and all(map(Step.is_like, self.steps, other.steps))

    def in_order(self) -> Snapshot:
        """Puts off each step until its operands have been computed."""
        ordered: dict[Node, Step] = {}
        waiting: dict[Node, list[Step]] = defaultdict(list)
        pending = self.steps[::-1]
        while pending:
            step = pending.pop()
            if missing := [node for node in step.inputs if node not in ordered]:
                waiting[missing[-1]].append(step)
            else:
                ordered[step.node] = step
                pending += reversed(waiting.pop(step.node, []))
        return Snapshot(list(ordered.values())) if len(ordered) == len(self.steps) else self

    @cached_property
    def by_name(self) -> dict[str, Step]:
        return {step.name: step for step in self.steps}

    @cached_property
    def locations(self) -> dict[str, str]:
        """The source line of each node. One that a pass has added takes the line of an operand, or else of a user."""
        lines: dict[Node, str] = {}
        for step in self.steps:
            frames = re.findall(r'File "(.*)", line (\d+)', step.stack_trace)
            inherited = (lines[node] for node in step.inputs if lines.get(node))
            lines[step.node] = ":".join(frames[-1]) if frames else next(inherited, "")
        for step in reversed(self.steps):
            lines.update({node: lines[step.node] for node in step.inputs if not lines.get(node)})
        return {step.name: lines[step.node] for step in self.steps}

    @cached_property
    def text(self) -> str:
        return "".join(f"{step.text}\n" for step in self.steps)
