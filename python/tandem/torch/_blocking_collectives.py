"""The in-place collectives of torch.distributed, in terms of the functional ones that a graph has.

Each function takes the arguments of the `c10d` op of its name. A trace cannot see `Work.wait`, so each waits at once.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tandem._errors import UnsupportedError

_functional = torch.ops._c10d_functional


def _group(boxed: Any) -> tuple[int, str]:
    group = dist.ProcessGroup.unbox(boxed)
    return group.size(), group.group_name


def _reduction(boxed: Any) -> str:
    name = str(dist.ReduceOp.RedOpType(boxed.op()).name).lower()
    if name == "premul_sum":
        raise UnsupportedError(
            "Tandem cannot trace ReduceOp.PREMUL_SUM. If it comes from FSDP2's set_gradient_divide_factor, "
            "also call set_force_sum_reduction_for_comms(True)"
        )
    return name


def _receive(out: Tensor, result: Tensor) -> None:
    out.copy_(_functional.wait_tensor(result).view(out.shape))


def _all_reduce(tensors: list[Tensor], group: Any, reduction: Any, *_: Any) -> None:
    for tensor in tensors:
        _receive(tensor, _functional.all_reduce(tensor, _reduction(reduction), _group(group)[1]))


def _broadcast(tensors: list[Tensor], group: Any, root: int, *_: Any) -> None:
    for tensor in tensors:
        _receive(tensor, _functional.broadcast(tensor, root, _group(group)[1]))


def _all_gather_into_tensor(out: Tensor, tensor: Tensor, group: Any, *_: Any) -> None:
    _receive(out, _functional.all_gather_into_tensor(tensor, *_group(group)))


def _all_gather(outs: list[list[Tensor]], tensors: list[Tensor], group: Any, *_: Any) -> None:
    gathered = _functional.wait_tensor(_functional.all_gather_into_tensor(tensors[0].unsqueeze(0), *_group(group)))
    for out, part in zip(outs[0], gathered, strict=True):
        out.copy_(part)


def _reduce_scatter_tensor(out: Tensor, tensor: Tensor, group: Any, reduction: Any, *_: Any) -> None:
    _receive(out, _functional.reduce_scatter_tensor(tensor, _reduction(reduction), *_group(group)))


def _all_to_all_single(out: Tensor, tensor: Tensor, group: Any, receives: list[int], sends: list[int], *_: Any) -> None:
    size, name = _group(group)
    even = [len(tensor) // size] * size
    _receive(out, _functional.all_to_all_single(tensor, receives or even, sends or even, name))


FUNCTIONAL_FORMS: dict[str, Callable[..., None]] = {
    "allreduce_": _all_reduce,
    "allreduce_coalesced_": _all_reduce,
    "broadcast_": _broadcast,
    "allgather_": _all_gather,
    "_allgather_base_": _all_gather_into_tensor,
    "_reduce_scatter_base_": _reduce_scatter_tensor,
    "alltoall_base_": _all_to_all_single,
    "barrier": lambda *_: None,
}
