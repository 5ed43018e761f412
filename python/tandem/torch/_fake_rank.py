"""Lets this process stand for one rank after another, under PyTorch's fake process group, which opens no socket."""

import contextlib
import math
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import _redistribute, debug
from torch.testing._internal.distributed.fake_pg import FakeStore

from tandem._errors import BadInputError

Mesh = Mapping[str, int]


def world_size(mesh: Mesh) -> int:
    is_valid = isinstance(mesh, Mapping) and mesh and all(isinstance(size, int) and size > 0 for size in mesh.values())
    if not is_valid:
        raise BadInputError(
            f'a mesh gives the number of ranks along each axis, as {{"dp": 2, "tp": 2}} does, not {mesh!r}'
        )
    return math.prod(mesh.values())


class _World:
    """Everything that torch.distributed knows of its process groups. One world at a time is in force."""

    def __init__(self) -> None:
        tables = "_pg_map _pg_names _pg_group_ranks _pg_backend_config _tags_to_pg _pg_to_tag".split()
        self._variables: dict[str, Any] = {name: {} for name in tables}
        self._variables |= {"_group_count": 0, "_backend": None, "_default_pg_init_method": None}
        self._default_group = None

    def swap(self) -> None:
        """Exchanges this world with the one in force."""
        for name in c10d._pg_names.values():
            c10d._unregister_process_group(name)
        for name, value in self._variables.items():
            self._variables[name] = getattr(c10d, name)
            setattr(c10d, name, value)
        for group, name in c10d._pg_names.items():
            c10d._register_process_group(name, group)
        group, self._default_group = self._default_group, c10d._world.default_pg
        c10d._update_default_pg(group)
        # The ranks' meshes compare equal, so DTensor would hand one rank what it had worked out for another.
        debug._clear_sharding_prop_cache()
        _redistribute._gen_transform_infos.cache_clear()
        _redistribute.clear_redistribute_planner_cache()


class FakeRank:
    """One rank's process groups. They last from one `with` block to the next, and the user's are in force between."""

    def __init__(self, rank: int, mesh: Mesh) -> None:
        size = world_size(mesh)
        if not 0 <= rank < size:
            raise BadInputError(f"a mesh of {size} ranks has no rank {rank}")
        self.rank = rank
        self._world = _World()
        # Starting a process group would put the rank in front of every later traceback.
        with self, mock.patch.object(sys, "excepthook", sys.excepthook):
            dist.init_process_group("fake", rank=rank, world_size=size, store=FakeStore())
            self.mesh = init_device_mesh("cpu", tuple(mesh.values()), mesh_dim_names=tuple(mesh))

    def __enter__(self) -> None:
        self._world.swap()

    def __exit__(self, *_: object) -> None:
        self._world.swap()

    def rename_groups(self, groups: Mapping[str, Sequence[int]]) -> None:
        """Makes these the only names of groups."""
        with self:
            named = {dist.new_group(list(ranks)): name for name, ranks in groups.items() if self.rank in ranks}
            for name in c10d._pg_names.values():
                c10d._unregister_process_group(name)
            c10d._pg_names.clear()
            c10d._pg_names.update(named)


@contextlib.contextmanager
def fake_rank(rank: int, mesh: Mesh) -> Iterator[DeviceMesh]:
    """Acts as one rank of a mesh, so that you can capture that rank's graphs for `compare`. No data moves."""
    member = FakeRank(rank, mesh)
    with member:
        yield member.mesh


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the generators of PyTorch, NumPy and Python, and puts them back afterwards."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
