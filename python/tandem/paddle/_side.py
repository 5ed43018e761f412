"""Builds one side of a check for every rank, and writes the files that Tandem's importer reads."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from tandem._errors import BadInputError
from tandem.paddle._program_json import Json, attribute, name_given_by, ops_of, to_json, variable_of
from tandem.paddle._rank import Rank, as_rank
from tandem.paddle._step import Job, jobs_of, step_json

# It gives the main program, the startup program, the inputs, the outputs and the reader.
ModelBuilder = Callable[[], tuple[Any, Any, Any, Any, Any]]
# It edits the main and the startup program, or gives a Program or a Plan in place of the first.
Rewriter = Callable[[Any, Any], Any]
Batch = dict[str, NDArray[Any]]


@dataclass
class RankPrograms:
    rank: Rank
    # The step as Paddle has it, and as one program.
    jobs: list[Job]
    main: Json
    startup: Json
    outputs: list[str | None]
    # By step.
    batches: list[Batch]

    def ops(self) -> list[Json]:
        """Gives the ops of both programs, without their source locations."""
        return [op | {"loc": ""} for document in (self.startup, self.main) for op in ops_of(document)]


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
        jobs = jobs_of(main)
        return RankPrograms(rank, jobs, step_json(jobs, output_names, rank), to_json(startup), output_names, batches)


def build_side(model: ModelBuilder, rewrite: Rewriter | None, count: int, seed: int) -> list[RankPrograms]:
    return [_build_rank(model, rewrite, index, count, seed) for index in range(count)]


def count_ops(side: Sequence[RankPrograms]) -> dict[str, int]:
    """Gives, by names such as "pd_op.matmul", the most ops that any rank runs in a step."""
    most: Counter[str] = Counter()
    for programs in side:
        kinds = (op["#"] for document, _ in programs.jobs for op in ops_of(document))
        most |= Counter(f"pd_op.{kind[2:]}" for kind in kinds if kind.startswith("1."))
    return dict(most)


def require_outputs(side: Sequence[RankPrograms]) -> None:
    """A rank may lack an output, as a pipeline's first stage lacks the loss. But some rank must have it."""
    present = {name_given_by(op) for programs in side for op in ops_of(programs.main)}
    for programs in side:
        for position, name in enumerate(programs.outputs):
            if name is not None and f"output_{position}" not in present:
                raise BadInputError(f"no rank's program has a value with the name '{name}'; return the Value itself")


def on_every_rank(programs: RankPrograms, count: int) -> list[RankPrograms]:
    """Gives copies of a single rank's programs. Each is alone in all of its rings."""
    ring_ids = {attribute(op, "ring_id") for op in programs.ops() if op["#"] != "p"} - {None}
    ranks = (replace(programs.rank, index=index, rings=dict.fromkeys(ring_ids, [index])) for index in range(count))
    return [replace(programs, rank=rank) for rank in ranks]


def _listed_rings(side: Sequence[RankPrograms], own: Rank) -> list[Json]:
    """Lists the rings of all ranks, in one order for all. Those that are not this rank's own get no id."""
    rings = sorted({(ring_id, tuple(ranks)) for programs in side for ring_id, ranks in programs.rank.rings.items()})
    return [
        {"id": ring_id if own.rings.get(ring_id) == list(ranks) else -1, "ranks": ranks} for ring_id, ranks in rings
    ]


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


def write_side(side: Sequence[RankPrograms], stem: Path) -> str:
    """Writes each rank's files, and gives the name of the main programs, with {rank} in it."""
    for index, programs in enumerate(side):
        additions = {
            "rings": _listed_rings(side, programs.rank),
            "shards": [
                {"name": _plain_name(name), "global_shape": shard.global_shape, "offsets": shard.offsets}
                for name, shard in programs.rank.shards.items()
            ],
            "stored": _write_weights(programs, Path(f"{stem}.{index}.pdiparams")),
            # A pass is given programs, and not the values of their variables, so it cannot have folded one.
            "holds_for_any_weights": True,
        }
        Path(f"{stem}.{index}.json").write_text(json.dumps(_with_plain_names(programs.main) | {"tandem": additions}))
        Path(f"{stem}.{index}.startup.json").write_text(json.dumps(_with_plain_names(programs.startup)))
    return f"{stem}.{{rank}}.json"
