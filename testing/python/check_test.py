"""tandem.torch.check as a user meets it, on small models."""

import inspect
import operator
import random
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.infra.pass_base import PassResult
from torch.utils.checkpoint import checkpoint

import tandem.torch

aten, c10d = torch.ops.aten, torch.ops._c10d_functional


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(5, 8), nn.Linear(8, 3)
        nn.init.zeros_(self.down.bias)

    def forward(self, x, target):
        hidden = torch.tanh(self.up(x))
        return F.mse_loss(self.down(hidden), target)


TANH_LINE = f"{__file__}:{inspect.getsourcelines(Mlp.forward)[1] + 1}"


def whole():
    return Mlp(), (torch.randn(6, 5), torch.randn(6, 3))


def alone(mesh):
    return whole()


def data_parallel(wrap):
    def build(mesh):
        model, batch = whole()
        return wrap(model, mesh), [part.chunk(mesh.size())[mesh.get_rank()] for part in batch]

    return build


def with_reduction(reduction):
    def wrap(model, mesh):
        for weight in model.parameters():
            weight.register_hook(lambda gradient: collectives.all_reduce(gradient, reduction, mesh))
        return model

    return data_parallel(wrap)


def tensor_parallel(mesh):
    model, batch = whole()
    return parallelize_module(model, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()}), batch


def nodes(module, target):
    return module.graph.find_nodes(op="call_function", target=target)


def add_a_copy(module):
    node = nodes(module, aten.tanh.default)[0]
    with module.graph.inserting_before(node):
        node.args = (module.graph.call_function(aten.clone.default, node.args),)


def tanh_to_sigmoid(module):
    nodes(module, aten.tanh.default)[0].target = aten.sigmoid.default


def test_a_sound_pass_is_the_same(tmp_path):
    result = tandem.torch.check(
        with_reduction("avg"), {"dp": 2}, passes=[add_a_copy], numerics="exact", asserts="all_reduce<=3"
    )
    assert result.verdict == "same" and result.changed_passes == ["add_a_copy"]
    assert {"aged", "large", "edges"} <= set(result.covered)
    assert not result and "'all_reduce<=3' does not hold" in str(result)
    assert "aten.clone.default" in result.report(tmp_path / "report.html").read_text()


def test_blame_gives_the_pass_the_node_and_the_line():
    result = tandem.torch.check(alone, passes=[add_a_copy, tanh_to_sigmoid, lambda module: None])
    assert (result.verdict, result.blame.pass_name, result.blame.node) == ("different", "tanh_to_sigmoid", "tanh")
    assert (result.blame.op, result.blame.location) == ("aten.sigmoid.default", TANH_LINE)
    assert "> tanh = aten.tanh.default(" in str(result) and "> tanh = aten.sigmoid.default(" in str(result)
    assert tandem.replay(result.reproduction.folder).verdict == "different"


def test_a_backward_node_has_the_line_of_its_forward_node():
    def wrong_gradient(module):
        nodes(module, aten.tanh_backward.default)[0].target = aten.sigmoid_backward.default

    blame = tandem.torch.check(alone, passes=wrong_gradient).blame
    assert (blame.node, blame.location) == ("tanh_backward", TANH_LINE)


def test_a_fault_that_only_a_situation_shows():
    def drop_last_bias(module):
        node = nodes(module, aten.addmm.default)[1]
        node.target, node.args = aten.mm.default, node.args[1:]

    result = tandem.torch.check(alone, passes=[drop_last_bias])
    assert result.verdict == "different" and result.situation.startswith("aged") and result.blame.node == "addmm_1"


def test_a_pass_that_changes_nothing_is_untested():
    def idle(module):
        return PassResult(module, True)

    for passes in ([idle], [add_a_copy, idle]):
        result = tandem.torch.check(alone, passes=passes, situations="given")
        assert result.verdict == "untested" and "'idle' changed nothing" in str(result)


def test_a_pass_may_return_another_graph():
    def rebuilt(module):
        copy = torch.fx.Transformer(module).transform()
        tanh_to_sigmoid(copy)
        return PassResult(copy, True)

    assert tandem.torch.check(alone, passes=[rebuilt]).blame.op == "aten.sigmoid.default"


def test_a_pass_that_raises_has_failed():
    result = tandem.torch.check(alone, passes=[lambda module: nodes(module, aten.relu.default)[0]])
    assert result.verdict == "failed" and "IndexError" in result.message and result.blame.location.startswith(__file__)


@pytest.mark.parametrize(
    ("build", "ranks"),
    [
        (tensor_parallel, 2),
        (data_parallel(lambda model, mesh: nn.parallel.DistributedDataParallel(model)), 2),
        (data_parallel(lambda model, mesh: fully_shard(model, mesh=mesh)), 3),
    ],
    ids=["tp", "ddp", "uneven_fsdp2"],
)
def test_a_right_plan_equals_the_unsharded_model(build, ranks):
    tandem.torch.check(build, {"x": ranks}, unsharded=whole).assert_same()


def test_a_function_of_each_ranks_rows_equals_the_unsharded_one():
    def rows(function):
        return lambda mesh: (function, torch.randn(4, 3).chunk(2)[mesh.get_rank()])

    for function, verdict in ((lambda x: x.softmax(1), "same"), (lambda x: x.softmax(0), "different")):
        result = tandem.torch.check(rows(function), {"dp": 2}, unsharded=lambda f=function: (f, torch.randn(4, 3)))
        assert result.verdict == verdict


def test_a_wrong_plan_is_blamed_before_any_pass():
    result = tandem.torch.check(with_reduction("sum"), {"dp": 2}, unsharded=whole, passes=[add_a_copy])
    assert (result.verdict, result.blame.pass_name) == ("different", "sharding") and ".grad'" in result.message


def test_weights_that_are_split_by_hand():
    def by_hand(reduces):
        def build(mesh):
            model, batch = whole()
            for layer, name, axis in ((model.up, "weight", 0), (model.up, "bias", 0), (model.down, "weight", 1)):
                setattr(layer, name, nn.Parameter(getattr(layer, name).chunk(2, axis)[mesh.get_rank()].clone()))

            def sum_over_ranks(layer, inputs, output):
                others = (output - layer.bias).detach()
                own = others.clone()
                dist.all_reduce(others)
                return output + (others - own) * reduces

            model.down.register_forward_hook(sum_over_ranks)
            return model, batch

        return build

    tandem.torch.check(by_hand(True), {"tp": 2}, unsharded=whole).assert_same()
    assert tandem.torch.check(by_hand(False), {"tp": 2}, unsharded=whole).verdict == "different"


def test_the_users_process_group_and_random_state_are_kept():
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate(), sys.excepthook

    model, batch = whole()
    dist.init_process_group("fake", rank=2, world_size=5)
    try:
        group, subgroup, before = dist.group.WORLD, dist.new_group([1, 2]), states()
        tandem.torch.run(tensor_parallel, {"tp": 2})
        tandem.torch.run(lambda mesh: (model, batch))
        with pytest.raises(ZeroDivisionError):
            tandem.torch.run(lambda mesh: 1 / 0, {"tp": 2})
        assert (dist.group.WORLD, dist.get_rank(), dist.get_world_size(), states()) == (group, 2, 5, before)
        assert collectives.all_gather_tensor(torch.ones(1), 0, subgroup.group_name).wait().shape == (2,)
        assert model.up.weight.grad is None
    finally:
        dist.destroy_process_group()


def test_a_broadcast_in_build_carries_its_data():
    def build(mesh):
        x = torch.full((2,), 7.0 + mesh.get_rank())
        dist.broadcast(x, 0)
        return torch.neg, x

    assert [steps[0]["output"].tolist() for steps in tandem.torch.run(build, {"dp": 2}).rank_outputs] == [[-7, -7]] * 2


def test_running_statistics_are_state():
    def build(mesh):
        return nn.Sequential(nn.BatchNorm1d(3), nn.Tanh()), torch.arange(12.0).view(4, 3)

    def forget_the_update(module):
        module.graph.erase_node(nodes(module, aten.copy_.default)[0])

    np.testing.assert_allclose(tandem.torch.run(build).variables["0.running_mean"], [0.45, 0.55, 0.65], rtol=1e-6)
    result = tandem.torch.check(build, passes=[forget_the_update])
    assert result.verdict == "different" and "running_mean" in result.message and "no scalar loss" in result.notes[-1]


def test_a_checkpointed_dropout_draws_its_mask_once():
    def step(x):
        y = checkpoint(lambda x: F.dropout(x, 0.5).exp(), x, use_reentrant=False)
        return y.sum(), y

    outputs = tandem.torch.run(lambda mesh: (step, torch.ones(64, requires_grad=True))).outputs[0]
    assert 0 < (outputs["x.grad"] == 0).sum() < 64
    np.testing.assert_array_equal(outputs["x.grad"] == 0, outputs["output.1"] == 1)


def test_a_draw_that_is_repeated_differs_unless_its_state_is_kept():
    from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state

    def graph_of(draw_twice):
        graph = torch.fx.Graph()
        graph.output(draw_twice(graph.call_function, graph.placeholder("x")))
        return torch.fx.GraphModule({}, graph)

    def with_state(call, x):
        saved = call(run_and_save_rng_state, (aten.rand_like.default, x))
        state, first = (call(operator.getitem, (saved, index)) for index in range(2))
        return first, call(run_with_rng_state, (state, aten.rand_like.default, x))

    once = graph_of(lambda call, x: (call(aten.rand_like.default, (x,)),) * 2)
    twice = graph_of(lambda call, x: tuple(call(aten.rand_like.default, (x,)) for _ in range(2)))
    tandem.torch.compare(once, graph_of(with_state), [torch.ones(8)], situations="given").assert_same()
    assert tandem.torch.compare(once, twice, [torch.ones(8)]).verdict == "different"


@torch.library.custom_op("tests::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() ** 3)


# A fake kernel that returns its operand does not make the op a view.
cube.register_fake(lambda x: x)


@torch.library.custom_op("tests::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.numpy()[...] *= 2


def test_custom_ops_take_decompositions():
    def step(x):
        y = cube(x)
        double_(y)
        return y

    def run(function, decompositions):
        return tandem.torch.run(lambda mesh: (function, torch.tensor([2.0])), decompositions=decompositions)

    with pytest.raises(tandem.UnsupportedError, match=r"(?s)aten.digamma.*check_test.py:\d+.*aten.i0.*tests.cube"):
        run(lambda x: cube(x.digamma().i0()), {})
    with pytest.raises(tandem.BadInputError, match=r"gives f32\[\], but the op gives f32\[1\]"):
        run(cube, {torch.ops.tests.cube: torch.sum})
    meanings = {torch.ops.tests.cube: lambda x: x * x * x, torch.ops.tests.double_.default: lambda x: x.mul_(2)}
    assert run(step, meanings).outputs[0]["output"].tolist() == [16]


def test_graphs_that_the_user_has_captured():
    def capture(group, divisor, reduction):
        return make_fx(lambda x: collectives.all_reduce(x / divisor, reduction, group))(torch.ones(3))

    before, after, inputs = [], [], []
    for rank in range(4):
        with tandem.torch.fake_rank(rank, {"dp": 2, "tp": 2}) as mesh:
            inputs.append([torch.randn(3)])
            before.append(capture(mesh["tp"], 2, "sum"))
            after.append(capture(mesh["tp"], 1, "avg"))
    tandem.torch.compare(before, after, inputs, {"dp": 2, "tp": 2}).assert_same()


def test_a_value_that_the_model_reads_is_noted():
    def build(mesh):
        return lambda x: torch.tanh(x) if x.sum() > 0 else x, torch.ones(2)

    assert (
        "The graph keeps the value that" in tandem.torch.check(build, passes=[add_a_copy], situations="given").notes[0]
    )


def running(function, *inputs, ranks=1):
    return lambda: tandem.torch.run(lambda mesh: (function, inputs or torch.ones(2)), {"dp": ranks})


def broadcast_from_the_last_rank(mesh):
    dist.broadcast(torch.tensor(mesh.get_rank()), 1)
    return whole()


def with_dropout():
    return nn.Dropout(), torch.ones(2)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tandem.torch.check(alone), tandem.BadInputError, "nothing to check"),
        (lambda: tandem.torch.check(Mlp(), passes=print), tandem.BadInputError, "takes a DeviceMesh"),
        (lambda: tandem.torch.check(lambda mesh: Mlp(), passes=print), tandem.BadInputError, "a model and its inputs"),
        (lambda: tandem.torch.check(alone, 2, passes=print), tandem.BadInputError, "a mesh gives"),
        (lambda: tandem.torch.check(alone, passes="dce"), tandem.BadInputError, "tandem.check takes names"),
        (lambda: tandem.torch.check(alone, passes=print, numeric="exact"), TypeError, "did you mean 'numerics'"),
        (lambda: tandem.torch.check(alone, unsharded=lambda: whole() and whole()), tandem.BadInputError, "nor a slice"),
        (
            lambda: tandem.torch.check(alone, unsharded=lambda: (torch.neg, torch.ones(1))),
            tandem.BadInputError,
            "same names",
        ),
        (
            lambda: tandem.torch.check(lambda _: with_dropout(), unsharded=with_dropout),
            tandem.BadInputError,
            "dropout off",
        ),
        (
            lambda: tandem.torch.run(broadcast_from_the_last_rank, {"dp": 2}),
            tandem.BadInputError,
            "an earlier rank needed",
        ),
        (
            lambda: tandem.torch.run(lambda mesh: dist.all_reduce(torch.ones(1))),
            tandem.BadInputError,
            "calls allreduce_",
        ),
        (lambda: tandem.torch.compare([], [None], []), tandem.BadInputError, "must each be a GraphModule"),
        (running(lambda x: 3), tandem.BadInputError, "must return tensors"),
        (running(torch.neg, torch.ones(1, device="meta")), tandem.BadInputError, "on the CPU"),
        (running(torch.neg, torch.ones(1, dtype=torch.complex64)), tandem.UnsupportedError, "complex64"),
        (running(lambda x: x[x > 0]), tandem.UnsupportedError, r"aten.index.Tensor at .*check_test.py"),
        (running(lambda x: dist.send(x, 1), ranks=2), tandem.UnsupportedError, "the collective send"),
        (
            running(lambda x: x * collectives.all_reduce(x, "sum", "0").tolist()[0]),
            tandem.UnsupportedError,
            "other ranks",
        ),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


def closing_over(inner):
    def build(mesh):
        model, batch = inner(mesh)
        return (lambda x, target: model(x, target)), batch

    return build


def test_a_function_has_the_weights_of_the_modules_that_it_names():
    unreduced = closing_over(data_parallel(lambda model, _: model))
    assert tandem.torch.check(unreduced, {"dp": 2}, unsharded=whole).verdict == "different"
    tandem.torch.check(closing_over(with_reduction("avg")), {"dp": 2}, unsharded=whole).assert_same()


def test_a_weight_that_cannot_be_found_is_refused():
    def build(_):
        layers = [nn.Linear(2, 2)]
        return (lambda x: layers[0](x).sum()), torch.randn(2)

    with pytest.raises(tandem.BadInputError, match="cannot find"):
        tandem.torch.run(build)


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.zeros(4))

    def forward(self, x):
        return (x + self.shift).tanh()


def bypassing(*targets):
    def bypass(module):
        for node in list(module.graph.nodes):
            if node.target in targets:
                node.replace_all_uses_with(node.args[0])
                module.graph.erase_node(node)

    return bypass


def test_a_buffer_that_starts_at_zero_is_varied():
    result = tandem.torch.check(lambda _: (Shifted(), torch.randn(4)), passes=[bypassing(aten.add.Tensor)])
    assert (result.verdict, result.situation is None) == ("different", False)


def test_equal_batches_do_not_prove_that_an_all_reduce_is_needless():
    def build(mesh):
        model, _ = with_reduction("avg")(mesh)
        return model, whole()[1]

    drop = bypassing(c10d.all_reduce.default, c10d.wait_tensor.default)
    result = tandem.torch.check(build, {"dp": 2}, passes=[drop])
    assert result.verdict == "untested" and "its own part of the batch" in result.message


def test_a_pass_may_return_a_bare_graph():
    def rebuilt_without_tanh(module):
        graph = torch.fx.Graph()
        graph.output(graph.graph_copy(module.graph, {}))
        for node in graph.find_nodes(op="call_function", target=aten.tanh.default):
            node.target = aten.sin.default
        return graph

    result = tandem.torch.check(lambda _: (Shifted(), torch.randn(4)), passes=[rebuilt_without_tanh])
    assert result.verdict == "different"


def test_a_mesh_may_be_sliced_in_the_forward_pass():
    def build(mesh):
        return (lambda x: collectives.all_reduce(x, "sum", mesh["dp"])), torch.ones(1)

    assert next(iter(tandem.torch.run(build, {"dp": 2, "tp": 1}).outputs[0].values())) == 2
