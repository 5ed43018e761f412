"""Builds one side of a check for every rank, and writes the files that Tandem's importer reads."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from tandem._errors import BadInputError
from tandem.paddle._program_json import Json, name_given_by, ops_of, to_json, variable_of
from tandem.paddle._rank import Rank, as_rank
from tandem.paddle._step import step_json

# It gives the main program, the startup program, the inputs, the outputs and the reader.
ModelBuilder = Callable[[], tuple[Any, Any, Any, Any, Any]]
# It edits the main and the startup program, or gives a Program or a Plan in place of the first.
Rewriter = Callable[[Any, Any], Any]
Batch = dict[str, NDArray[Any]]


@dataclass
class RankPrograms:
    rank: Rank
    main: Json
    startup: Json
    outputs: list[str | None]
    # By step.
    batches: list[Batch]

    def without_locations(self) -> list[list[Json]]:
        return [[op | {"loc": ""} for op in ops_of(document)] for document in (self.main, self.startup)]


def _as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def _publish(output: Any, position: int) -> str | None:
    """Gives the output a name that passes keep. Without one, it would be dead code to them."""
    if output is None or isinstance(output, str):
        return output
    if output.get_defining_op().name() in ("builtin.parameter", "pd_op.data"):
        return str(output.name)
    for user in output.all_used_ops():
        if user.name() == "builtin.shadow_output":
            return str(user.attrs()["output_name"])
    name = f"output_{position}"
    with paddle.static.program_guard(output.block.program):
        paddle.pir.set_insertion_point_after(output.get_defining_op())
        paddle._pir_ops.set_persistable_value(output, name)
        paddle.pir.reset_insertion_point_to_end()
    return name


def _read_batches(reader: Callable[[], Any], inputs: list[str]) -> list[Batch]:
    batches = []
    for arrays in reader():
        if len(arrays) != len(inputs):
            raise BadInputError(f"the reader gives {len(arrays)} arrays in a batch, but the inputs are {inputs}")
        batches.append({name: np.array(array) for name, array in zip(inputs, arrays, strict=True)})
    if not batches:
        raise BadInputError("the reader gives no batch")
    return batches


def _build_rank(model: ModelBuilder, rewrite: Rewriter | None, index: int, count: int, seed: int) -> RankPrograms:
    with as_rank(index, count, seed) as rank:
        main, startup, inputs, outputs, reader = model()
        paddle.enable_static()
        input_names = [item if isinstance(item, str) else item.name for item in _as_list(inputs)]
        output_names = [_publish(output, position) for position, output in enumerate(_as_list(outputs))]
        # Equal batches on all ranks would hide a missing all-reduce.
        np.random.seed((seed + (0 if rank.takes_whole_batch else index)) % 2**32)
        batches = _read_batches(reader, input_names)
        rewritten = rewrite(main, startup) if rewrite else None
        if isinstance(rewritten, paddle.static.Program | paddle.base.core.Plan):
            main = rewritten
        return RankPrograms(rank, step_json(main, output_names, rank), to_json(startup), output_names, batches)


def build_side(model: ModelBuilder, rewrite: Rewriter | None, count: int, seed: int) -> list[RankPrograms]:
    return [_build_rank(model, rewrite, index, count, seed) for index in range(count)]


def require_outputs(side: Sequence[RankPrograms]) -> None:
    """A rank may lack an output, as a pipeline's first stage lacks the loss. But some rank must have it."""
    present = {name_given_by(op) for programs in side for op in ops_of(programs.main)}
    for programs in side:
        for position, name in enumerate(programs.outputs):
            if name is not None and f"output_{position}" not in present:
                raise BadInputError(f"no rank's program has a value with the name '{name}'; return the Value itself")


def _rings_of(side: Sequence[RankPrograms], given: Mapping[int, Sequence[int]]) -> dict[int, list[int]]:
    rings: dict[int, list[int]] = {}
    for programs in side:
        for ring_id, ranks in programs.rank.rings.items():
            if rings.setdefault(ring_id, ranks) != ranks:
                raise BadInputError(f"ring {ring_id} is {rings[ring_id]} on one rank, but {ranks} on another")
    return rings | {ring_id: list(ranks) for ring_id, ranks in given.items()}


def _plain_name(name: str) -> str:
    """Auto-parallel puts ".dist" into the names of weights and their state. The unsharded model has none."""
    return name.replace(".dist", "")


def _with_plain_names(document: Json) -> Json:
    renamed: Json = json.loads(json.dumps(document))
    for op in ops_of(renamed):
        if op["#"] == "p":
            op["A"][3] = _plain_name(op["A"][3])
        elif variable_of(op) or name_given_by(op):
            for entry in op["A"]:
                if entry["N"] in ("name", "output_name", "parameter_name"):
                    entry["AT"]["D"] = _plain_name(entry["AT"]["D"])
    return renamed


def _write_weights(programs: RankPrograms, path: Path) -> list[str]:
    """Saves the variables that the scope holds and the startup program does not set, and gives their names."""
    started = {name_given_by(op) for op in ops_of(programs.startup)}
    tensors = {}
    for name in {variable_of(op) for op in ops_of(programs.main)} - started - {None}:
        variable = programs.rank.scope.find_var(name)
        if name is None or not variable or not variable.get_tensor()._is_initialized():
            raise BadInputError(f"neither the startup program nor the scope gives the variable '{name}' a first value")
        tensors[_plain_name(name)] = variable.get_tensor()
    names = sorted(tensors)
    if names:
        paddle.base.core.save_combine_func([tensors[name] for name in names], names, str(path), True, False, False)
    return names


def write_side(side: Sequence[RankPrograms], rings: Mapping[int, Sequence[int]], stem: Path) -> str:
    """Writes each rank's files, and gives the name of the main programs, with {rank} in it."""
    all_rings = _rings_of(side, rings)
    for index, programs in enumerate(side):
        additions = {
            "rings": [{"id": ring_id, "ranks": ranks} for ring_id, ranks in all_rings.items()],
            "shards": [
                {"name": _plain_name(name), "global_shape": shard.global_shape, "offsets": shard.offsets}
                for name, shard in programs.rank.shards.items()
            ],
            "stored": _write_weights(programs, Path(f"{stem}.{index}.pdiparams")),
            # A pass that is given only programs cannot fold a weight into them.
            "keeps_variables": True,
        }
        Path(f"{stem}.{index}.json").write_text(json.dumps(_with_plain_names(programs.main) | {"tandem": additions}))
        Path(f"{stem}.{index}.startup.json").write_text(json.dumps(_with_plain_names(programs.startup)))
    return f"{stem}.{{rank}}.json"
