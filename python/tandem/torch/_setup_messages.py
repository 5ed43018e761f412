"""Carries the messages that ranks send while they build their models, as when rank 0 scatters its weights.

The fake process group moves no data. But the ranks are built in order, so each can be given what the earlier ones sent.
It takes the later ones to send what it sends itself, and that is checked once their turn comes.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from tandem._errors import BadInputError
from tandem.torch._inference import tensors_in
from tandem.torch._source import users_frame

_HARMLESS = ("barrier", "monitored_barrier_", "check_for_nan", "wait_tensor", "_wrap_tensor_autograd")


class SetupMessages(TorchDispatchMode):
    """One of these serves all ranks."""

    def __init__(self) -> None:
        super().__init__()
        # By a group's ranks, the number of a call in that group, and the sender.
        self._messages: dict[tuple[tuple[int, ...], int, int], list[torch.Tensor]] = {}
        self._calls: dict[int, Counter[tuple[int, ...]]] = defaultdict(Counter)

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if op.namespace not in ("c10d", "_c10d_functional") or name in _HARMLESS:
            return op(*args, **(kwargs or {}))
        if op.namespace != "c10d" or name not in ("broadcast_", "scatter_", "allgather_"):
            raise BadInputError(_refusal(f"calls {name}"))
        group = dist.ProcessGroup.unbox(args[1 if name == "broadcast_" else 2])
        members = tuple(dist.get_process_group_ranks(group))
        self._calls[dist.get_rank()][members] += 1
        own = [tensor.clone() for tensor in tensors_in(args[0 if name == "broadcast_" else 1])]
        if name == "allgather_":
            received = [self._message(members, sender, own)[0] for sender in members]
        elif name == "broadcast_":
            received = self._message(members, members[args[2]], own)
        else:
            received = self._message(members, members[args[3]], own)[group.rank() :][:1]
        result = op(*args, **(kwargs or {}))
        if [each.shape for each in received] != [each.shape for each in tensors_in(args[0])]:
            raise BadInputError(_refusal(f"calls {name} for data that no earlier rank has sent"))
        for destination, source in zip(tensors_in(args[0]), received, strict=True):
            destination.copy_(source)
        return result

    def _message(self, members: tuple[int, ...], sender: int, own: list[torch.Tensor]) -> list[torch.Tensor]:
        rank = dist.get_rank()
        message = self._messages.setdefault((members, self._calls[rank][members], sender), own)
        if sender == rank and not (len(message) == len(own) and all(map(torch.equal, message, own))):
            raise BadInputError(_refusal(f"on rank {rank} sends data that an earlier rank needed"))
        return message


def _refusal(deed: str) -> str:
    frame = users_frame()
    return (
        f"`build` {deed}, at {frame.file}:{frame.line}. The ranks are built one after another, so only broadcasts and "
        "scatters from a group's first rank work there. Compute the value on every rank, or do so in the model"
    )
