"""Turns the checker's blame, which names one of Tandem's values, into an FX node and a line of the user's source."""

from collections import deque
from collections.abc import Mapping, Sequence

from torch.fx.node import Node, map_arg

from tandem._results import Blame
from tandem.torch._sides import RankProgram
from tandem.torch._snapshot import Snapshot, Step

_CONTEXT_LINES = 2


def blame_node(blame: Blame, before: Sequence[Snapshot], after: Sequence[RankProgram]) -> None:
    """Goes back from the first value that differs to the nearest node that the pass has changed."""
    changed_ranks = [rank for rank, each in enumerate(after) if not each.graph.is_like(before[rank])]
    # The rank with the wrong value may have got it from another.
    victim = after[max(blame.rank, 0)]
    start = blame.scope or victim.program.node_of_value.get(blame.tensor, "")
    if blame.tensor in victim.graph.by_name:
        start = blame.tensor
    elif blame.tensor not in {output.name for output in victim.trace.outputs}:
        blame.tensor = start
    if blame.rank not in changed_ranks:
        blame.rank = (changed_ranks or [0])[0]
    old, new = before[blame.rank], after[blame.rank]
    if _is_renamed(old, new.graph):
        step = _first_new_expression(old, new.graph)
    else:
        step = _nearest_change(start, old, new.graph, new.lowering.writers)
    step = step or _first_change(old, new.graph)
    place_blame(blame, step.name if step else start, old, new.graph)


def place_blame(blame: Blame, node: str, before: Snapshot | None, after: Snapshot) -> None:
    """Puts the blame on a node, and quotes the graphs there."""
    if node not in after.by_name:
        return
    step = after.by_name[node]
    blame.node, blame.op, blame.scope, blame.location = node, step.op, "", after.locations[node]
    blame.ir_after = _excerpt(after, step)
    # A new node is quoted in the old graph by the nearest node after it that is there too.
    later = after.steps[after.steps.index(step) :]
    kept = [before.by_name[each.name] for each in later if each.name in before.by_name] if before else []
    blame.ir_before = _excerpt(before, kept[0]) if before and kept else ""


def _is_changed(step: Step, before: Snapshot) -> bool:
    return step.name not in before.by_name or not step.is_like(before.by_name[step.name])


def _is_renamed(before: Snapshot, after: Snapshot) -> bool:
    """Whether the pass has built the graph anew, and most of its nodes are unlike the old ones of their names."""
    kept = sum(not _is_changed(step, before) for step in after.steps)
    return before.steps[-1].node is not after.steps[-1].node and 2 * kept < min(len(before.steps), len(after.steps))


def _nearest_change(start: str, before: Snapshot, after: Snapshot, writers: Mapping[str, Sequence[str]]) -> Step | None:
    names = {step.node: step.name for step in after.steps}
    pending, seen = deque([start] if start in after.by_name else []), {start}
    while pending:
        step = after.by_name[pending.popleft()]
        inputs = [names[node] for node in step.inputs]
        if _is_changed(step, before):
            # If an old node has only been given a new operand, that operand is the more telling node.
            is_rewired = step.name in before.by_name and step.op == before.by_name[step.name].op
            fresh = [name for name in inputs if is_rewired and name not in before.by_name]
            return after.by_name[fresh[0]] if fresh else step
        for name in (*inputs, *writers.get(step.name, ())):
            if name not in seen and name in after.by_name:
                seen.add(name)
                pending.append(name)
    return None


def _first_new_expression(before: Snapshot, after: Snapshot) -> Step | None:
    """Gives the first node that computes something that no old node did, whatever the names."""
    numbers: dict[str, int] = {}
    for graph in (before, after):
        expressions: dict[Node, str] = {}
        for position, step in enumerate(graph.steps):
            arguments = map_arg((step.args, step.kwargs), expressions.__getitem__)
            text = f"{position}" if step.kind == "placeholder" else f"{step.op}{arguments}"
            if graph is after and text not in numbers:
                return step
            expressions[step.node] = f"%{numbers.setdefault(text, len(numbers))}"
    return None


def _first_change(before: Snapshot, after: Snapshot) -> Step | None:
    """Gives the first node that is new or changed, or else the first collective or node that has moved."""
    changed = [step for step in after.steps if _is_changed(step, before)]
    for keeps in (lambda step: "c10d" in step.op and "wait" not in step.op, lambda step: True):
        pairs = zip(*(filter(keeps, graph.steps) for graph in (before, after)), strict=False)
        changed += [new for old, new in pairs if old.name != new.name]
    return changed[0] if changed else None


def _excerpt(graph: Snapshot, step: Step) -> str:
    width = 116
    position = graph.steps.index(step)
    shown = graph.steps[max(0, position - _CONTEXT_LINES) : position + _CONTEXT_LINES]
    lines = [("> " if each is step else "  ") + each.text for each in shown]
    return "".join((line if len(line) <= width else line[: width - 4] + " ...") + "\n" for line in lines)
