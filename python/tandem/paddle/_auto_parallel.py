"""Runs Paddle's auto-parallel engine for one rank, up to the step in which it would meet the others."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.distributed.auto_parallel.static.engine import Engine
from paddle.distributed.auto_parallel.strategy import Strategy

from tandem._errors import UnsupportedError
from tandem.paddle._rank import Rank, Reduction, Shard, get_current_rank

# The rings that complete partial outputs have ids from here on, far above Paddle's own.
_FIRST_OUTPUT_RING = 1 << 20


def _mesh_position(value: Any, rank: Rank) -> tuple[Any, tuple[int, ...]]:
    """Gives the ranks of the value's mesh as an array, and this rank's index in it, which is () if it has none."""
    mesh = value.dist_attr().process_mesh
    ranks = np.reshape(mesh.process_ids, mesh.shape)
    return ranks, tuple(np.argwhere(ranks == rank.index).flatten().tolist())


def _note_shard(name: str, value: Any, global_shape: list[int], rank: Rank) -> None:
    ranks, position = _mesh_position(value, rank)
    offsets, shape = [0] * len(global_shape), list(global_shape)
    for dim, axis in enumerate(value.dist_attr().dims_mapping):
        if axis < 0 or not position:
            continue
        if value.shape[dim] < 0 or value.shape[dim] % ranks.shape[axis] != 0:
            raise UnsupportedError(
                f"'{name}' of shape {value.shape} does not split evenly over {ranks.shape[axis]} ranks"
            )
        shape[dim] //= ranks.shape[axis]
        offsets[dim] = position[axis] * shape[dim]
    if shape != global_shape:
        rank.shards[name] = Shard(global_shape, offsets, shape)


def _note_reductions(name: str, value: Any, rank: Rank) -> None:
    ranks, position = _mesh_position(value, rank)
    for axis, reduce_type in value.dist_attr().partial_status.items() if position else ():
        members = ranks[(*position[:axis], slice(None), *position[axis + 1 :])].tolist()
        if len(members) == 1:
            continue
        ring_id = _FIRST_OUTPUT_RING + axis
        rank.rings[ring_id] = members
        rank.reductions.setdefault(name, []).append(Reduction(ring_id, int(reduce_type)))


def _note_layouts(program: Any, batch_shapes: dict[str, list[int]], rank: Rank) -> None:
    """Reads where each input and variable lies in its whole, and which outputs are partial."""
    for op in program.global_block().ops:
        if op.name() in ("pd_op.data", "builtin.parameter") and op.result(0).is_dist():
            value = op.result(0)
            # The program has the shapes of a micro-batch.
            _note_shard(value.name, value, batch_shapes.get(value.name, list(value.shape)), rank)
        elif op.name() == "builtin.shadow_output" and op.operand_source(0).is_dist():
            _note_reductions(op.attrs()["output_name"], op.operand_source(0), rank)


def _store_weights(engine: Any, rank: Rank) -> None:
    """Puts this rank's part of each of the layer's weights into the scope. Paddle's own way needs the other ranks."""
    weights, values = engine.program_helper.concrete_program.parameters
    own = {value.name: value for value in engine._pir_dist_main_progs["train"].global_block().all_parameters()}
    for weight, value in zip(weights, values, strict=True):
        if value.name not in own:
            continue
        array = np.array(weight.get_tensor().get_tensor() if weight.is_dist() else weight.get_tensor())
        shard = rank.shards.get(value.name)
        if shard and list(array.shape) == shard.global_shape:
            array = array[tuple(map(slice, shard.offsets, np.add(shard.offsets, shard.shape)))]
        elif list(array.shape) != own[value.name]._local_shape:
            raise UnsupportedError(f"the program splits '{value.name}' along other dimensions than the layer does")
        rank.scope.var(value.name).get_tensor().set(np.ascontiguousarray(array), paddle.CPUPlace())


def to_static(
    layer: Any,
    inputs: Sequence[Any],
    labels: Sequence[Any],
    loss: Callable[..., Any],
    optimizer: Any,
    strategy: Any = None,
) -> tuple[Any, Any, list[str], list[str]]:
    """Gives the current rank's training step as `main_prog, startup_prog, inputs, outputs`, for get_model to return.

    It stands for paddle.distributed.to_static. `inputs` and `labels` are named InputSpecs of the whole batch, which the
    reader must then give. `main_prog` is a Plan if the strategy has micro-batches. The one output is the loss.
    """
    rank = get_current_rank("to_static")
    strategy = strategy or Strategy()
    if isinstance(strategy, paddle.distributed.Strategy):
        strategy = paddle.distributed.DistModel._DistModel__convert_strategy(None, strategy)
    engine = Engine(layer, loss, optimizer, strategy=strategy)
    # This divides the batch into micro-batches, in place.
    engine._inputs_spec = engine._validate_spec([copy.copy(spec) for spec in inputs])
    engine._labels_spec = engine._validate_spec([copy.copy(spec) for spec in labels])
    amp = strategy.amp
    # On a CPU, autocast can be turned on only in static mode.
    paddle.enable_static()
    lists = amp.custom_white_list, amp.custom_black_list
    with paddle.amp.auto_cast(amp.enable, *lists, amp.level, amp.dtype, amp.use_promote):
        paddle.disable_static()
        engine._build("train")
    engine._parallel_pir("train")

    batch_shapes = {spec.name: list(spec.shape) for spec in (*inputs, *labels)}
    rank.takes_whole_batch = True
    _note_layouts(engine._pir_dist_main_progs["train"], batch_shapes, rank)
    _store_weights(engine, rank)
    # What is left of this step runs the startup program, which puts the optimizer's state into the scope.
    engine.program_helper.init_pir = lambda program, place: None
    engine._initialize("train")
    main = engine._job_plan or engine._pir_dense_main_progs["train"]
    return main, paddle.static.Program(), list(batch_shapes), list(engine._loss_names[:1])
