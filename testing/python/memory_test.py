"""Views, writes and waits in graphs that are handed to `compare`."""

import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import tandem.torch

aten, c10d = torch.ops.aten, torch.ops._c10d_functional
wait = c10d.wait_tensor
WORLD = "0"


def graph_of(function):
    """Symbolic tracing runs nothing, so it records even what PyTorch would refuse."""
    return torch.fx.symbolic_trace(function)


def compare(before, after, ranks=2, **options):
    inputs = [[torch.arange(1.0, 9.0) * (rank + 1)] for rank in range(ranks)]
    return tandem.torch.compare([graph_of(before)] * ranks, [graph_of(after)] * ranks, inputs, **options)


def gathered(x):
    return wait(c10d.all_gather_into_tensor(x * 2, 2, WORLD))[8:] + 1


def read_before_the_wait(x):
    y = c10d.all_gather_into_tensor(x * 2, 2, WORLD)
    z = y[8:] + 1
    wait(y)
    return z


def never_waited_for(x):
    return c10d.all_gather_into_tensor(x * 2, 2, WORLD)[8:]


def waited_for_the_operand(x):
    operand = x * 2
    y = c10d.all_gather_into_tensor(operand, 2, WORLD)
    wait(operand)
    return y[8:] + 1


def operand_overwritten(x):
    operand = x * 2
    y = c10d.all_gather_into_tensor(operand, 2, WORLD)
    operand[3:5].zero_()
    return wait(y)[8:] + 1


def input_left_in_flight(x):
    c10d.all_gather_into_tensor(x, 2, WORLD)
    return gathered(x)


def overlapping_copy(x):
    y = gathered(x)
    y[1:].copy_(y[:-1])
    return y


def product_over_its_operand(x):
    y = x[:4].view(2, 2).clone()
    aten.mm.out(y, y, out=y)
    return gathered(x)


def expanded_target(x):
    x[:1].clone().expand(8).add_(x)
    return gathered(x)


@pytest.mark.parametrize(
    ("after", "node", "words"),
    [
        (read_before_the_wait, "add", "reads the result of 'all_gather_into_tensor' before its wait_tensor"),
        (never_waited_for, "output", "before its wait_tensor"),
        (waited_for_the_operand, "add", "before its wait_tensor"),
        (operand_overwritten, "zero_", "that 'all_gather_into_tensor' is still using"),
        (input_left_in_flight, "output", "still uses the input 'x'"),
        (overlapping_copy, "copy_", "writes over its own operand"),
        (product_over_its_operand, "mm_out", "writes over its own operand"),
        (expanded_target, "add_", "memory"),
        (lambda x: gathered(x).view(2, 4).t().view(8), "view_1", "is invalid"),
        (lambda x: gathered(x).as_strided([8], [1], 1), "as_strided", "storage"),
        (
            lambda x: wait(c10d.all_gather_into_tensor(x, 4, WORLD)),
            "all_gather_into_tensor",
            "has 4 ranks, but it has 2",
        ),
        (lambda x: wait(c10d.all_reduce(x, "sum", "absent")), "all_reduce", "which this rank is not in"),
        (lambda x: x.view(1, 8) @ x.view(8, 1).double(), "matmul", "is invalid"),
        (lambda x: (gathered(x), x), "output", "gives 2 results, where there must be 1"),
    ],
)
def test_a_hazard_or_an_invalid_graph_fails(after, node, words):
    result = compare(gathered, after)
    assert (result.verdict, result.blame.node) == ("failed", node) and words in result.message


def test_a_hazard_on_the_reference_side_is_bad_input():
    with pytest.raises(tandem.BadInputError, match="before any pass, on rank 0, the node 'add'"):
        compare(read_before_the_wait, gathered)


def test_what_is_safe_while_a_collective_is_in_flight():
    def busy(x):
        buffer = x.new_empty(16)
        buffer[:8].copy_(x * 2)
        y = c10d.all_gather_into_tensor(buffer[:8], 2, WORLD)
        view = y[8:]
        buffer[8:].copy_(buffer[:8])
        # An all-reduce has copied its operand by the time that it returns.
        reduced = c10d.all_reduce(buffer[8:], "sum", WORLD)
        buffer[8:].zero_()
        wait(reduced)
        wait(y)
        return view + 1

    compare(gathered, busy, numerics="exact").assert_same()


def test_a_graph_that_differs_only_in_a_wait_is_tested():
    compare(gathered, lambda x: wait(wait(c10d.all_gather_into_tensor(x * 2, 2, WORLD)))[8:] + 1).assert_same()
    assert compare(gathered, gathered).verdict == "untested"


def test_a_write_to_an_input_is_a_difference():
    result = compare(lambda x: x * 2, lambda x: x.mul_(2), ranks=1)
    assert (result.verdict, result.blame.node) == ("different", "mul_") and "'x.after'" in result.message


def test_a_write_to_a_constant_fails():
    constant = torch.ones(8)
    before = make_fx(lambda x: constant * x)(torch.ones(8))
    after = make_fx(lambda x: constant.mul_(x))(torch.ones(8))
    result = tandem.torch.compare(before, after, [torch.ones(8)])
    assert result.verdict == "failed" and "which the next step needs" in result.message


def test_memory_that_was_never_written_shows():
    assert compare(lambda x: x.new_zeros(8) + x, lambda x: x.new_empty(8) + x, ranks=1).verdict == "different"


def test_an_op_with_an_unknown_effect_is_not_ignored():
    def freed(x):
        y = x * 2
        torch.ops.inductor.resize_storage_bytes_(y, 0)
        return y

    with pytest.raises(tandem.UnsupportedError, match="resize_storage_bytes_"):
        compare(lambda x: x * 2, freed, ranks=1)


def test_a_bucket_of_several_types():
    def through_bytes(x):
        bucket = x.new_empty(48, dtype=torch.uint8)
        bucket[:32].view(torch.float32).copy_(x)
        bucket[32:].view(torch.bfloat16).copy_(x)
        rows = wait(c10d.all_gather_into_tensor(bucket, 2, WORLD)).view(2, 48)
        return rows[:, :32].view(torch.float32).reshape(16), rows[:, 32:].view(torch.bfloat16).reshape(16)

    def apart(x):
        return tuple(wait(c10d.all_gather_into_tensor(each, 2, WORLD)) for each in (x, x.bfloat16()))

    compare(apart, through_bytes, numerics="exact", asserts=["all_gather<=1"]).assert_same()
    assert compare(lambda x: x.half(), lambda x: x.bfloat16().view(torch.float16), ranks=1).verdict == "different"


def test_the_collectives_against_their_definitions():
    def every_collective(x):
        whole, part = x.new_empty(16), x.new_empty(4)
        started = [
            c10d.all_reduce(x, "max", WORLD),
            c10d.broadcast(x, 1, WORLD),
            c10d.broadcast_(x.clone(), 0, WORLD),
            c10d.all_reduce_(x.clone(), "avg", WORLD),
            *(c10d.all_reduce_coalesced([x, x.long()], "sum", WORLD)[index] for index in range(2)),
            *(c10d.all_gather_into_tensor_coalesced([x[:2], x.long(), x], 2, WORLD)[index] for index in range(3)),
            *(c10d.reduce_scatter_tensor_coalesced([x[:2], x], "sum", 2, WORLD)[index] for index in range(2)),
            c10d.all_gather_into_tensor_out(x, 2, WORLD, out=whole),
            c10d.reduce_scatter_tensor_out(x, "min", 2, WORLD, out=part),
            c10d.all_to_all_single(x, [4, 4], [4, 4], WORLD),
        ]
        return [wait(each) for each in started]

    def expected(rank):
        a, b = torch.arange(1.0, 9.0), torch.arange(1.0, 9.0) * 2
        results = [b, b, a, (a + b) / 2, a + b, (a + b).long(), torch.cat([a[:2], b[:2]]), torch.cat([a, b]).long()]
        results += [torch.cat([a, b]), (a + b)[rank : rank + 1], (a + b).chunk(2)[rank], torch.cat([a, b])]
        return [*results, a.chunk(2)[rank], torch.cat([a.chunk(2)[rank], b.chunk(2)[rank]])]

    inputs = [[torch.arange(1.0, 9.0) * (rank + 1)] for rank in range(2)]
    before = [make_fx(lambda x: expected(0))(*inputs[0]), make_fx(lambda x: expected(1))(*inputs[1])]
    after = [graph_of(every_collective)] * 2
    tandem.torch.compare(before, after, inputs, numerics="exact", situations="given").assert_same()
    assert tandem.torch.compare(before, after, inputs, situations="given", asserts=["all_to_all<=0"]).unmet


def test_all_to_all_with_uneven_sizes():
    def moving(receives, sends):
        return graph_of(lambda x: wait(c10d.all_to_all_single(x.view(4, 2), receives, sends, WORLD)))

    def expected(rank):
        a, b = torch.arange(1.0, 9.0).view(4, 2), torch.arange(1.0, 9.0).view(4, 2) * 2
        return torch.cat([a[:1], b]) if rank == 0 else a[1:].clone()

    inputs = [[torch.arange(1.0, 9.0) * (rank + 1)] for rank in range(2)]
    before = [make_fx(lambda x: expected(0))(*inputs[0]), make_fx(lambda x: expected(1))(*inputs[1])]
    after = [moving([1, 4], [1, 3]), moving([3, 0], [4, 0])]
    # Rank 1 sends the most: all 8 of its floats.
    limits = ["all_to_all==1", "bytes_sent==32"]
    result = tandem.torch.compare(before, after, inputs, numerics="exact", situations="given", asserts=limits)
    result.assert_same()
    assert not result.unmet
    mismatched = [after[0], moving([2, 0], [4, 0])]
    assert "disagree on the count" in tandem.torch.compare(after, mismatched, inputs).message


def test_groups_by_name():
    def summed_over(group):
        return [graph_of(lambda x: wait(c10d.all_reduce(x, "sum", group)))] * 4

    inputs = [[torch.tensor([2.0**rank])] for rank in range(4)]
    groups = [
        {"a": pair, "b": pair, "c": [rank % 2, rank % 2 + 2]}
        for rank, pair in enumerate([[0, 1], [0, 1], [2, 3], [2, 3]])
    ]
    tandem.torch.compare(summed_over("a"), summed_over("b"), inputs, groups=groups, situations="given").assert_same()
    assert tandem.torch.compare(summed_over("a"), summed_over("c"), inputs, groups=groups).verdict == "different"


def scramble(x, seed):
    """Writes through random views of one buffer, and reads through others."""
    draw = random.Random(seed)

    def view():
        y = buffer.view(draw.choice([(120,), (4, 30), (2, 6, 10), (5, 4, 3, 2)]))
        for _ in range(draw.randrange(4)):
            axis = draw.randrange(y.ndim)
            start = draw.randrange(y.shape[axis])
            sliced = aten.slice(y, axis, start, draw.randint(start + 1, y.shape[axis]), draw.randint(1, 3))
            y = draw.choice([sliced, sliced, y.transpose(0, axis), y.diagonal(0, 0, -1) if y.ndim > 1 else y])
        return y

    buffer, results = x.clone(), []
    for step in range(6):
        target = view()
        target.copy_(target * 2 + step)
        results += [view().clone(), buffer.unfold(0, 2 + step, 3)[step:].expand(2, -1, -1).clone()]
    return [buffer, *results]


def test_random_views_and_writes_against_eager():
    def scramble_many(x):
        return [result for seed in range(12) for result in scramble(x, seed)]

    x = torch.arange(120.0)
    eager = scramble_many(x)
    before, after = make_fx(lambda x: eager)(x), make_fx(scramble_many)(x)
    tandem.torch.compare(before, after, [x], numerics="exact", situations="given").assert_same()
