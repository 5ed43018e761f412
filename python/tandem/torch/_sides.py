"""Writes one side of a check, as the files that the checker reads: a module for each rank, its state and its feeds."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tandem._errors import UnsupportedError
from tandem._installation import prefix
from tandem.torch._collectives import RingIds
from tandem.torch._lowering import Decompositions, Lowering
from tandem.torch._memory import Fault, Layout, Symbolic
from tandem.torch._program import BITCAST, Program, Value, bytes_of, spelled, type_name, type_text
from tandem.torch._snapshot import Snapshot
from tandem.torch._tracing import Argument, Output, Trace


@dataclass
class GraphFault(Exception):
    """A graph cannot run, or races."""

    rank: int
    node: str
    # It continues a sentence about the node.
    deed: str


@dataclass
class RankProgram:
    trace: Trace
    graph: Snapshot
    lowering: Lowering
    # The tensors of the trace's arguments, by name.
    arguments: dict[str, Symbolic] = field(default_factory=dict)

    @property
    def program(self) -> Program:
        return self.lowering.program

    @property
    def written_arguments(self) -> set[str]:
        return {name for name, tensor in self.arguments.items() if len(tensor.memory.writers) > 1}

    @property
    def written_attributes(self) -> dict[str, str]:
        """The graph's own tensors that it changes, each with the node that does so."""
        writers = {name: tensor.memory.writers for name, tensor in self.lowering.attributes.items()}
        return {name: nodes[1] for name, nodes in writers.items() if len(nodes) > 1}


class Sides:
    """Lowers the graphs of the sides of one check."""

    def __init__(
        self, world_size: int, decompositions: Decompositions, seed: int, feeds_whole_inputs: bool = False
    ) -> None:
        self._ring_ids: RingIds = {tuple(range(world_size)): 0}
        self._decompositions = decompositions
        self._seed = seed
        self._feeds_whole_inputs = feeds_whole_inputs
        self._unsupported: dict[str, str] = {}
        self._needs_bitcast = False

    @property
    def plugins(self) -> list[Path]:
        """What the modules that have been written need."""
        return [prefix() / "lib/tandem/python/bitcast.so"] if self._needs_bitcast else []

    def lower(
        self, label: str, traces: Sequence[Trace], graphs: Sequence[Snapshot], names_values: bool = True
    ) -> list[RankProgram]:
        """Raises a GraphFault. Call `require_supported` before the programs are used."""
        programs = []
        for rank, (trace, graph) in enumerate(zip(traces, graphs, strict=True)):
            lowering = Lowering(
                Program(f"{label}{rank}", self._seed, names_values), self._ring_ids, self._decompositions
            )
            programs.append(RankProgram(trace, graph, lowering))
            try:
                with trace.rank:
                    self._lower_rank(programs[-1])
            except Fault as fault:
                raise GraphFault(rank, lowering.step.name if lowering.step else "", str(fault)) from fault
            for op, node in lowering.unsupported.items():
                self._unsupported.setdefault(op, graph.locations.get(node, ""))
        return programs

    def require_supported(self) -> None:
        if self._unsupported:
            lines = [
                f"\n  {op}" + (f" (at {place})" if place else "") for op, place in sorted(self._unsupported.items())
            ]
            raise UnsupportedError(
                f"Tandem cannot run these ops:{''.join(lines)}\n"
                "Write each in terms of other ops, and pass decompositions={op: function}."
            )

    def write(self, pattern: str, programs: Sequence[RankProgram], others: Sequence[RankProgram] = ()) -> str:
        """Writes the modules, and gives the pattern of their paths. `others` are those of the other side."""
        written = {name for each in (*programs, *others) for name in each.written_arguments}
        for rank, each in enumerate(programs):
            text = self._module(each, written)
            Path(pattern.replace("{rank}", str(rank))).write_text(text, encoding="utf-8")
            self._needs_bitcast |= f"= {BITCAST}(" in text
        return pattern

    def _lower_rank(self, rank: RankProgram) -> None:
        lowering, arguments = rank.lowering, rank.trace.arguments
        placeholders = [step.name for step in rank.graph.steps if step.kind == "placeholder"]
        for argument, node in zip(arguments, placeholders, strict=False):
            if isinstance(argument.value, torch.Tensor):
                rank.program.node = node
                try:
                    value = self._argument(rank.program, argument)
                except NotImplementedError as error:
                    raise UnsupportedError(f"{error}, which is that of '{argument.name}'") from None
                rank.program.identify(value, node)
                rank.arguments[argument.name] = lowering.allocate(Layout.of(torch.empty_like(argument.value)), value)
        results = lowering.run(rank.graph, [rank.arguments.get(each.name, each.value) for each in arguments])
        if lowering.unsupported:
            return
        results = pytree.tree_leaves(results)
        if len(results) != len(rank.trace.outputs):
            raise Fault(f"gives {len(results)} results, where there must be {len(rank.trace.outputs)}")
        for output, result in zip(rank.trace.outputs, results, strict=True):
            if isinstance(result, torch.Tensor):
                self._output(rank, output, lowering.read(result))
            elif isinstance(result, int | float):
                self._output(rank, output, rank.program.full((), result, torch.float64))
        # The caller may go on to read and write the arguments.
        for tensor in rank.arguments.values():
            for work in tensor.memory.in_flight:
                raise Fault(
                    f"ends the graph while '{work.node}' still uses the input '{tensor.node}', with no wait_tensor"
                )

    def _argument(self, program: Program, argument: Argument) -> Value:
        dtype, shape = argument.value.dtype, tuple(argument.value.shape)
        if argument.kind != "input":
            return program.add("read", [], dtype, shape, name=argument.name)
        if not (self._feeds_whole_inputs and argument.place):
            return program.add("input", [], dtype, shape, name=argument.name)
        value = program.add("input", [], dtype, argument.place.global_shape, name=argument.name)
        for axis, (start, length) in enumerate(zip(argument.place.offsets, shape, strict=True)):
            value = value.slice(axis, start, start + length)
        return value

    def _output(self, rank: RankProgram, output: Output, value: Value) -> None:
        program = rank.program
        # Blame may end at these ops, which then stand for the node that computed the value.
        last_node, program.node = program.node, value.op.node
        value = value.renewed(value.shape)
        if output.is_averaged:
            value = program.add("all_reduce", [value], value.dtype, value.shape, reduction="mean", ring_id=0)
        if output.place and output.shape == value.shape:
            value.attributes = asdict(output.place)
        # Graphs that differ only in their waits or views give one program, and the checker would see no rewrite.
        digest = hashlib.sha256(rank.graph.text.encode()).hexdigest()[:8]
        program.add_op("output", [value], [], name=output.name, **{"torch.graph": digest})
        program.node = last_node

    def _module(self, rank: RankProgram, written: set[str]) -> str:
        # Variables are a graph's placeholders, so no pass may rely on their values, even on those that never change.
        lines = ["tandem 2", "attributes {holds_for_any_weights = true, per_rank = true}"]
        lines += [f"group {ring_id} = {spelled(ranks)}" for ranks, ring_id in self._ring_ids.items() if ring_id]
        ends: list[tuple[str, str, Value]] = []
        for argument in rank.trace.arguments:
            if argument.name not in rank.arguments:
                continue
            tensor = rank.arguments[argument.name]
            if argument.kind != "input":
                attributes = {"trainable": argument.kind == "weight"} | (
                    asdict(argument.place) if argument.place else {}
                )
                lines.append(
                    f"variable {spelled(argument.name)} : {type_text(tensor.dtype, tensor.shape)} {spelled(attributes)}"
                )
            # Situations vary only the variables that a step assigns, so even a weight that stays is assigned.
            if argument.kind == "weight" or argument.name in written:
                kind, name = (
                    ("output", f"{argument.name}.after") if argument.kind == "input" else ("assign", argument.name)
                )
                ends.append((kind, name, rank.lowering.read(tensor)))
        return "\n".join(lines) + "\n" + rank.program.text(rank.graph.locations, ends)


def write_arguments(folder: str, traces: Sequence[Trace]) -> dict[str, Any]:
    """Saves each rank's variables and inputs, and gives the fields of a request that name the files."""
    fields: dict[str, Any] = {}
    for is_input, pattern in (
        (True, f"{folder}/inputs{{rank}}.safetensors"),
        (False, f"{folder}/state{{rank}}.safetensors"),
    ):
        for rank, trace in enumerate(traces):
            chosen = [each for each in trace.arguments if (each.kind == "input") == is_input]
            tensors = {each.name: each.value for each in chosen if isinstance(each.value, torch.Tensor)}
            _save(Path(pattern.replace("{rank}", str(rank))), tensors)
            if tensors:
                fields |= {"feeds": [pattern]} if is_input else {"load": pattern}
    return fields


def _save(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    """Writes a .safetensors file."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        span = [end, end := end + tensor.numel() * tensor.element_size()]
        header[name] = {"dtype": type_name(tensor.dtype).upper(), "shape": list(tensor.shape), "data_offsets": span}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(map(bytes_of, tensors.values()))
