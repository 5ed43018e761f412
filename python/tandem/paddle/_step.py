"""Writes all that a rank does in one step as one program.

With micro-batches, Paddle runs a plan: a list of jobs, each of which is a program and a micro-batch. The jobs of one
micro-batch hand values to each other by name, and each gets its share of the feeds. Here they are laid end to end.
"""

import copy
from collections.abc import Sequence
from typing import Any

import paddle

from tandem._errors import BadInputError
from tandem.paddle._program_json import (
    Json,
    OpList,
    attribute,
    name_given_by,
    ops_of,
    reshaped_type,
    results_of,
    shape_of,
    to_json,
    variable_of,
)
from tandem.paddle._rank import Rank

# A saved program, and the micro-batch that it works on.
Job = tuple[Json, int]


class _Step:
    def __init__(self, rank: Rank, micro_batches: int, variables: set[str]) -> None:
        self.list = OpList()
        self._rank = rank
        self._variables = variables
        # By micro-batch and name, the feeds and what the jobs so far have published.
        self._named: list[dict[str, Json]] = [{} for _ in range(micro_batches)]

    def add_job(self, ops: list[Json], micro_batch: int) -> None:
        named = self._named[micro_batch]
        values: dict[int, Json] = {0: {"%": 0}}
        for op in ops:
            published = name_given_by(op)
            if op["#"] == "1.data" and not variable_of(op):
                if attribute(op, "name") not in named:
                    self._add_feed(attribute(op, "name"), op["O"][0])
                values[op["O"][0]["%"]] = named[attribute(op, "name")]
            elif published and published not in self._variables:
                named[published] = values[op["I"][0]["%"]]
                values |= {result["%"]: named[published] for result in op["O"]}
            else:
                self._add_copy(op, values)
                if variable := variable_of(op):
                    named[variable] = results_of(self.list.ops[-1])[0]

    def add_output(self, position: int, name: str) -> None:
        """A scalar is averaged over the micro-batches, as a loss is. Other outputs are joined along axis 0."""
        parts = [named[name] for named in self._named[: 1 if name in self._variables else None] if name in named]
        if not parts:
            return
        value, shape = parts[0], shape_of(parts[0])
        if len(parts) > 1 and shape:
            operands = [self.list.vector(parts), self.list.integers([0])]
            value = self.list.add("1.concat", operands, reshaped_type(value, [-1, *shape[1:]]))
        elif len(parts) > 1:
            stacked = self.list.add("1.stack", [self.list.vector(parts)], reshaped_type(value, [len(parts)]), axis=0)
            value = self.list.add("1.mean", [stacked, self.list.integers([])], value["TT"], keepdim=False)
        for reduction in self._rank.reductions.get(name, []):
            value = self.list.add(
                "1.all_reduce", [value], value["TT"], ring_id=reduction.ring_id, reduce_type=reduction.reduce_type
            )
        self.list.add("0.shadow_output", [value], None, output_name=f"output_{position}")

    def _add_copy(self, op: Json, values: dict[int, Json]) -> None:
        results = [self.list.new_value(result["TT"]) for result in results_of(op)]
        if op["#"] == "p":
            self.list.ops.append(op | {"O": results[0]})
        else:
            self.list.ops.append(op | {"I": [{"%": values[operand["%"]]["%"]} for operand in op["I"]], "O": results})
        values |= {old["%"]: new for old, new in zip(results_of(op), results, strict=True)}

    def _add_feed(self, name: str, declared: Json) -> None:
        """Adds the input, and cuts from it this rank's shard, and from that each micro-batch."""
        count, shape = len(self._named), shape_of(declared)
        if count > 1 and not shape:
            raise BadInputError(f"the input '{name}' is a scalar, which cannot be split into {count} micro-batches")
        if count > 1 and shape[0] >= 0:
            shape[0] *= count
        shard = self._rank.shards.get(name)
        value = self.list.add("1.data", [], reshaped_type(declared, shard.global_shape if shard else shape), name=name)
        if shard:
            axes = [axis for axis, length in enumerate(shard.shape) if length != shard.global_shape[axis]]
            starts = self.list.integers([shard.offsets[axis] for axis in axes])
            ends = self.list.integers([shard.offsets[axis] + shard.shape[axis] for axis in axes])
            type_ = reshaped_type(declared, shape)
            value = self.list.add("1.slice", [value, starts, ends], type_, axes=axes, decrease_axis=[], infer_flags=[])
        if count > 1:
            type_ = {"#": "0.t_vec", "D": [declared["TT"]] * count}
            value = self.list.add("1.split_with_num", [value, self.list.integers([0])], type_, num=count)
        for index, named in enumerate(self._named):
            named[name] = self.list.add("0.slice", [value], declared["TT"], index=index) if count > 1 else value


def jobs_of(main: Any) -> list[Job]:
    """Saves a Program or a Plan."""
    if not isinstance(main, paddle.base.core.Plan):
        return [(to_json(main), 0)]
    programs = {kind: to_json(main.ir_program(kind)) for kind in main.job_types()}
    return [(programs[job.type()], job.micro_batch_id()) for job in main.job_list()]


def step_json(jobs: Sequence[Job], outputs: Sequence[str | None], rank: Rank) -> Json:
    """Joins the jobs. Of the named `outputs`, those that the rank has become output_0, output_1 and so on."""
    variables = {name for document, _ in jobs for op in ops_of(document) if (name := variable_of(op))}
    step = _Step(rank, max(micro_batch for _, micro_batch in jobs) + 1, variables)
    for document, micro_batch in jobs:
        step.add_job(ops_of(document), micro_batch)
    for position, name in enumerate(outputs):
        if name is not None:
            step.add_output(position, name)
    document = copy.deepcopy(jobs[0][0])
    ops_of(document)[:] = step.list.ops
    return document
