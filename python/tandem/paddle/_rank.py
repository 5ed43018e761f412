"""Lets one process build each rank's programs in turn, with no launcher and no communication."""

import contextlib
import os
import random
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import paddle
from paddle.distributed.auto_parallel.static import process_group

from tandem._errors import BadInputError


@dataclass(frozen=True)
class Shard:
    """A rank's part of a tensor."""

    global_shape: list[int]
    offsets: list[int]
    shape: list[int]


@dataclass(frozen=True)
class Reduction:
    """An all-reduce that makes a whole value of the ranks' partial ones."""

    ring_id: int
    # Paddle's number for a sum, a mean and so on.
    reduce_type: int


@dataclass
class Rank:
    """What is known of a rank beside its programs, and which Paddle does not save."""

    index: int
    count: int
    # It holds the first values of the variables that no startup program sets.
    scope: Any
    # By ring_id, the ranks of the rings that this rank is in. Other ranks may have other rings under the same id.
    rings: dict[int, list[int]] = field(default_factory=dict)
    # Whether every rank is fed the whole batch, and takes its own part of it.
    takes_whole_batch: bool = False
    # By the name of an input or a variable.
    shards: dict[str, Shard] = field(default_factory=dict)
    # By the name of an output.
    reductions: dict[str, list[Reduction]] = field(default_factory=dict)


current_rank: ContextVar[Rank] = ContextVar("current_rank")


def get_current_rank(caller: str) -> Rank:
    rank = current_rank.get(None)
    if rank is None:
        raise BadInputError(f"tandem.paddle.{caller} works only inside get_model or apply_passes")
    return rank


def set_ring(ring_id: int, ranks: Sequence[int]) -> None:
    """Says which ranks take part in the current rank's ops with this `ring_id`. Ring 0 is all ranks by default."""
    rank = get_current_rank("set_ring")
    if ring_id < 0 or rank.index not in ranks or not set(ranks) <= set(range(rank.count)):
        raise BadInputError(
            f"ring {ring_id} cannot be {list(ranks)}: it needs an id from 0 on, the current rank {rank.index}, and no "
            f"rank beyond {rank.count - 1}"
        )
    rank.rings[ring_id] = list(ranks)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    states = paddle.get_rng_state("cpu"), np.random.get_state(), random.getstate()
    paddle.seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        paddle.set_rng_state(states[0], "cpu")
        np.random.set_state(states[1])
        random.setstate(states[2])


@contextlib.contextmanager
def static_mode() -> Iterator[None]:
    """Enters Paddle's static mode, and afterwards restores the earlier mode, even if the body has switched it."""
    was_dynamic = paddle.in_dynamic_mode()
    paddle.enable_static()
    try:
        yield
    finally:
        (paddle.disable_static if was_dynamic else paddle.enable_static)()


@contextlib.contextmanager
def as_rank(index: int, count: int, seed: int) -> Iterator[Rank]:
    """Makes Paddle take this process for a fresh one of that rank, with programs, names and a scope of its own."""
    rank = Rank(index, count, paddle.static.Scope())
    names = paddle.base.unique_name.UniqueNameGenerator()
    with (
        mock.patch.dict(os.environ, PADDLE_TRAINER_ID=str(index), PADDLE_TRAINERS_NUM=str(count), SEED=str(seed)),
        # Paddle caches the rank in the first, and numbers its rings by the size of the second.
        mock.patch.object(paddle.distributed.parallel, "_global_parallel_env", None),
        mock.patch.object(process_group, "_g_process_group_map", {}),
        # This numbers the layers in the ops' scopes, as in "/Linear_1/".
        mock.patch.object(paddle.base.framework, "_name_struct", paddle.base.framework.NameStruct()),
        _seeded(seed),
        static_mode(),
        paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()),
        paddle.static.scope_guard(rank.scope),
        # Layers take their names from the first, and functions such as create_parameter from the second.
        paddle.utils.unique_name.guard(names),
        mock.patch.object(paddle.base.framework._main_program_, "_name_generator", names),
    ):
        process_group.clear_all_process_groups()
        token = current_rank.set(rank)
        try:
            yield rank
        finally:
            current_rank.reset(token)
        # Ring 0 is all ranks, but Paddle lists in it only those that are in some other ring.
        groups = process_group.get_all_process_groups()
        rank.rings |= {group.id: list(group.ranks) for group in groups if group.id != 0 and index in group.ranks}
