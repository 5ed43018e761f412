"""Works out which part of the unsharded model's tensors each rank holds, so that the two can be compared."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import torch

from tandem._errors import BadInputError
from tandem.torch._tracing import Argument, Output, Place, Trace


def placed_in(whole: Trace, trace: Trace) -> Trace:
    """Gives the rank's trace with a place for every tensor that is a part of the unsharded model's."""
    _refuse_random_ops(whole)
    wholes = {argument.name: argument.value for argument in whole.arguments}
    if different := sorted(wholes.keys() ^ {argument.name for argument in trace.arguments}):
        raise BadInputError(
            f"the sharded and the unsharded model must have the same names, but only one has {different}"
        )
    places: dict[str, Place] = {}
    for are_inputs in (True, False):
        arguments = [argument for argument in trace.arguments if (argument.kind == "input") == are_inputs]
        candidates = {each.name: _candidates(each, wholes[each.name], trace.rank.rank) for each in arguments}
        places |= _settled(candidates)
    arguments = [dataclasses.replace(argument, place=places[argument.name]) for argument in trace.arguments]
    split_inputs = [each for each in arguments if each.kind == "input" and each.value.shape != wholes[each.name].shape]
    shapes = {output.name: output.shape for output in whole.outputs}
    outputs = [_placed_output(output, shapes.get(output.name), places, split_inputs) for output in trace.outputs]
    return dataclasses.replace(trace, arguments=arguments, outputs=outputs)


def _refuse_random_ops(whole: Trace) -> None:
    for node in whole.graph.graph.nodes:
        is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_seeded and "attention" not in str(node.target):
            raise BadInputError(
                f"the model draws random numbers, with {node.target}, and PyTorch draws others for a shard than for "
                "the whole. To compare it with the unsharded model, turn its dropout off"
            )


def _holds(whole: torch.Tensor, place: Place, part: torch.Tensor) -> bool:
    block = whole[tuple(slice(start, start + length) for start, length in zip(place.offsets, part.shape, strict=True))]
    return block.shape == part.shape and bool(((block == part) | (block.isnan() & part.isnan())).all())


def _candidates(argument: Argument, whole: torch.Tensor, rank: int) -> list[Place]:
    """Gives the places at which the whole tensor has the argument's values. A DTensor says where to look."""
    part, shape = argument.value, tuple(whole.shape)
    places = [argument.place] if argument.place else []
    if not places and part.ndim == whole.ndim:
        axes = [axis for axis in range(whole.ndim) if part.shape[axis] != shape[axis]]
        places = [Place(shape, (0,) * whole.ndim)]
        for axis in axes[:1]:
            starts = range(shape[axis] - part.shape[axis] + 1) if part.numel() else [shape[axis]]
            places = [Place(shape, tuple(start * (each == axis) for each in range(whole.ndim))) for start in starts]
    places = [place for place in places if place.global_shape == shape and _holds(whole, place, part)]
    if not places or part.dtype != whole.dtype:
        raise BadInputError(
            f"on rank {rank}, '{argument.name}' is neither the unsharded tensor of that name nor a slice of it. "
            "Build the same weights and the same batch in both functions, and only then take each rank's part"
        )
    return places


def _share_before(place: Place) -> float:
    return max(
        (start / length for start, length in zip(place.offsets, place.global_shape, strict=True) if length), default=0
    )


def _settled(candidates: dict[str, list[Place]]) -> dict[str, Place]:
    """A tensor whose values repeat, such as a bias of zeros, is taken to be cut where most of the others are."""
    clear = [places[0] for places in candidates.values() if len(places) == 1]
    votes = Counter(_share_before(place) for place in clear if any(place.offsets))
    return {name: max(places, key=lambda place: votes[_share_before(place)]) for name, places in candidates.items()}


def _placed_output(
    output: Output, shape: Sequence[int] | None, places: dict[str, Place], split_inputs: list[Argument]
) -> Output:
    name = output.name.removesuffix(".grad")
    if name != output.name and name in places:
        return dataclasses.replace(output, place=places[name])
    if shape is None or len(shape) != len(output.shape) or not split_inputs:
        return output
    if output.name == "loss" or not shape:
        return dataclasses.replace(output, is_averaged=True)
    # A result for this rank's part of the batch lies where that part does.
    batch = places[split_inputs[0].name]
    offsets = list(output.place.offsets) if output.place else [0] * len(shape)
    for axis, (start, length) in enumerate(zip(batch.offsets[: len(shape)], batch.global_shape, strict=False)):
        offsets[axis] += start if shape[axis] == length and output.shape[axis : axis + 1] != (length,) else 0
    return dataclasses.replace(output, place=Place(tuple(shape), tuple(offsets)))
