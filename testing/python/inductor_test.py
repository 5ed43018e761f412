"""Inductor's own passes get their verdicts, and the faults that are planted in their output are caught and blamed."""

import pytest
import torch
import torch.distributed as dist

import llama
import tandem.torch

aten, c10d = torch.ops.aten, torch.ops._c10d_functional

DP, TP, BOTH = {"dp": 2}, {"tp": 2}, {"dp": 2, "tp": 2}
GATHERS = {"bucket_all_gathers_fx": "all"}
SCATTERS = {"bucket_reduce_scatters_fx": "all"}
REDUCES = {"bucket_all_reduces_fx": "all"}
DDP_FUSION = {"_fuse_ddp_communication": True}
ASYNC_TP = {"_micro_pipeline_tp": True}


def overlap(**settings):
    settings |= {"enable_overlap_scheduling": True}
    return {f"aten_distributed_optimizations.{name}": value for name, value in settings.items()}


def gathered_in_two_types(mesh):
    model, batch = llama.build("gathered")(mesh)
    model.dtype_of = lambda name: torch.bfloat16 if "norm" in name else None
    return model, batch


FSDP, DDP, SP = llama.build("gathered"), llama.build("hooks"), llama.build("sp")
# The model, its mesh, the settings, a limit that holds only if the pass has fired, and an op that it brings in.
CASES = {
    "gathers": (FSDP, DP, GATHERS, "all_gather<=1", "all_gather_into_tensor_out"),
    "gathers_only_fsdp": (
        FSDP,
        DP,
        {"bucket_all_gathers_fx": "only_fsdp"},
        "all_gather<=1",
        "all_gather_into_tensor_out",
    ),
    "gathers_custom_ops": (
        FSDP,
        DP,
        GATHERS | {"bucket_all_gathers_bucket_mode": "custom_ops"},
        "all_gather<=1",
        "_pre_bucket_all_gather",
    ),
    "gathers_multidtype": (
        gathered_in_two_types,
        DP,
        GATHERS | {"bucket_all_gathers_bucket_mode": "custom_ops_multidtype"},
        "all_gather<=1",
        "view.dtype",
    ),
    "gathers_fsdp2": (llama.build("fsdp2"), DP, GATHERS, "all_gather<=1", "all_gather_into_tensor_out"),
    "scatters": (FSDP, DP, SCATTERS, "reduce_scatter<=1", "split_with_sizes"),
    "scatters_custom_ops": (
        FSDP,
        DP,
        SCATTERS | {"bucket_reduce_scatters_bucket_mode": "custom_ops"},
        "reduce_scatter<=1",
        "_pre_bucket_reduce_scatter",
    ),
    "scatters_coalesced": (
        FSDP,
        DP,
        SCATTERS | {"bucket_reduce_scatters_bucket_mode": "coalesced"},
        "reduce_scatter<=1",
        "reduce_scatter_tensor_coalesced",
    ),
    "reduces": (DDP, DP, REDUCES, "all_reduce<=1", "split_with_sizes"),
    "uneven": (
        llama.build("gathered", rows=6, hidden=2),
        {"dp": 3},
        GATHERS | SCATTERS,
        "collectives<=2",
        "all_gather_into_tensor_out",
    ),
    "two_dimensions": (
        llama.build("fsdp2", "sp"),
        BOTH,
        GATHERS | REDUCES,
        "collectives<=0.9*off",
        "all_gather_into_tensor_out",
    ),
    "ddp_concat": (DDP, DP, DDP_FUSION, "all_reduce<=1", "flatten"),
    "ddp_coalesced": (
        DDP,
        DP,
        DDP_FUSION | {"_fuse_ddp_communication_passes": ["fuse_ddp_with_coalesced_op", "schedule_comm_wait"]},
        "all_reduce<=1",
        "all_reduce_coalesced",
    ),
    "overlap": (
        FSDP,
        DP,
        overlap(collective_bucketing=False, pre_bucketing_fsdp_collectives=False),
        "collectives<=off",
        "control_deps",
    ),
    "overlap_bucketing": (
        FSDP,
        DP,
        overlap(collective_bucketing=True, pre_bucketing_fsdp_collectives=False),
        "collectives<=0.9*off",
        "control_deps",
    ),
    "overlap_pre_bucketing": (
        FSDP,
        DP,
        overlap(collective_bucketing=True),
        "collectives<=2",
        "all_gather_into_tensor_out",
    ),
    "async_tp": (SP, TP, ASYNC_TP, "collectives<=off", "fused_matmul_reduce_scatter"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_pass_fires_and_is_the_same(name):
    build, mesh, settings, limit, op = CASES[name]
    result = tandem.torch.check(build, mesh, inductor_config=settings, asserts=[limit])
    result.assert_same()
    assert result.ir_after.count(op) > result.ir_before.count(op)
    assert {"aged", "large", "edges", "thresholds"} <= set(result.covered)


def test_the_joint_graph_and_post_grad_passes():
    result = tandem.torch.check(SP, TP, inductor_config={})
    result.assert_same()
    assert {"joint_graph.constant_fold_uniform_value", "post_grad.reinplace_inplaceable_ops"} <= set(
        result.changed_passes
    )
    assert "all_reduce_.default" in result.ir_after


def test_settings_that_change_nothing_are_untested():
    result = tandem.torch.check(DDP, DP, inductor_config=GATHERS, situations="given")
    assert result.verdict == "untested" and "'inductor_config' changed nothing" in result.message
    with pytest.raises(tandem.BadInputError, match="no option 'bucket_all_gather_fx'"):
        tandem.torch.check(DDP, DP, inductor_config={"bucket_all_gather_fx": "all"})


def test_blame_names_the_part_of_inductor():
    def negate(graph):
        node = nodes(graph.owning_module, aten.rsqrt.default)[0]
        node.target = aten.sqrt.default

    result = tandem.torch.check(DDP, DP, inductor_config=REDUCES | {"post_grad_custom_post_pass": negate})
    assert (result.verdict, result.blame.pass_name) == ("different", "post_grad.post_grad_custom_post_pass")
    assert result.blame.op == "aten.sqrt.default"


def in_world(op, x, *settings):
    return c10d.wait_tensor(op(x, *settings, dist.group.WORLD.group_name))


def ddp_fusion_mixes_reductions(a, b):
    return in_world(c10d.all_reduce, a / 2, "sum"), in_world(c10d.all_reduce, b / 2, "max")


def ddp_fusion_mixes_types(a, b):
    return in_world(c10d.all_reduce, a / 2, "sum"), in_world(c10d.all_reduce, b.bfloat16() / 2, "sum")


def bucket_moves_a_storage_offset(a, b):
    return [in_world(c10d.reduce_scatter_tensor, x, "sum", 2).as_strided([2], [1], 0) for x in (a, b)]


def bucket_of_types_is_misaligned(a, b):
    return [in_world(c10d.all_gather_into_tensor, x, 2) for x in (a[0, :3].bfloat16(), b)]


def async_tp_ignores_the_order_of_chunks(a, b):
    return in_world(c10d.reduce_scatter_tensor, torch.cat((a.view(2, 2, 4).sin() @ b).chunk(2, 1)[::-1]), "sum", 2)


@pytest.mark.parametrize(
    ("function", "settings", "verdict", "culprit"),
    [
        (ddp_fusion_mixes_reductions, DDP_FUSION, "different", "post_grad.fuse_ddp_communication"),
        (ddp_fusion_mixes_types, DDP_FUSION, "different", "post_grad.fuse_ddp_communication"),
        (bucket_moves_a_storage_offset, SCATTERS, "different", "post_grad.bucket_reduce_scatters"),
        (bucket_of_types_is_misaligned, CASES["gathers_multidtype"][2], "failed", "post_grad.bucket_all_gathers"),
        (async_tp_ignores_the_order_of_chunks, ASYNC_TP, "different", "post_grad"),
    ],
)
def test_a_fault_of_inductors_own(function, settings, verdict, culprit):
    """docs/pytorch.md lists these. If a later PyTorch mends one, remove it from both."""

    def build(mesh):
        return function, tuple(torch.randn(2, 4, 4) * (1 + mesh.get_rank()))

    result = tandem.torch.check(build, DP, inductor_config=settings)
    assert (result.verdict, result.blame.pass_name) == (verdict, culprit)


# Each fault returns the nodes that deserve the blame.


def nodes(module, target):
    return module.graph.find_nodes(op="call_function", target=target)


def inserted(module, before, target, *args):
    with module.graph.inserting_before(before):
        return module.graph.call_function(target, args)


def wait_of(collective):
    return next(user for user in collective.users if user.target == c10d.wait_tensor.default)


def wrong_offset_in_a_bucket(module):
    (split,) = (node for node in nodes(module, aten.split_with_sizes.default) if len(node.args[1]) > 4)
    query = next(user for user in split.users if user.args[1] == 2)
    query.replace_all_uses_with(
        shifted := inserted(
            module, query, aten.slice.Tensor, split.args[0], 1, sum(split.args[1][:2]) + 1, sum(split.args[1][:3]) + 1
        )
    )
    return [shifted]


def swapped_parts_of_a_bucket(module):
    (bucket,) = (node for node in nodes(module, aten.cat.default) if len(node.args[0]) > 4)
    parts = list(bucket.args[0])
    first = next(i for i in range(len(parts)) if parts[i].meta["val"].shape == parts[i + 1].meta["val"].shape)
    parts[first], parts[first + 1] = parts[first + 1], parts[first]
    bucket.update_arg(0, parts)
    return [bucket]


def first_slot_on_every_rank(module):
    (gather,) = nodes(module, c10d.all_gather_into_tensor_out.default)
    for node in nodes(module, aten.slice.Tensor):
        if node.args[0] is gather.kwargs["out"]:
            node.args = (node.args[0], 0, 0, node.args[3] - node.args[2])
    return [gather]


def sum_for_average(module):
    (scatter,) = nodes(module, c10d.reduce_scatter_tensor.default)
    scatter.update_arg(1, "sum")
    return [scatter]


def dropped_wait(module):
    (gather,) = nodes(module, c10d.all_gather_into_tensor_out.default)
    wait = wait_of(gather)
    wait.replace_all_uses_with(gather)
    module.graph.erase_node(wait)
    return list(module.graph.nodes)


def narrower_type(module):
    (scatter,) = nodes(module, c10d.reduce_scatter_tensor.default)
    narrow = inserted(module, scatter, aten._to_copy.default, scatter.args[0])
    wide = inserted(module, scatter, aten._to_copy.default, narrow)
    narrow.kwargs, wide.kwargs = {"dtype": torch.bfloat16}, {"dtype": torch.float32}
    scatter.update_arg(0, wide)
    return [narrow, wide]


def buffer_reused_in_flight(module):
    (scatter,) = nodes(module, c10d.reduce_scatter_tensor.default)
    return [inserted(module, wait_of(scatter), aten.zero_.default, scatter.args[0])]


def buffer_reused_while_live(module):
    """The backward pass still needs the operand."""
    node = nodes(module, aten.rsqrt.default)[0]
    product = next(user for user in node.users if user.target == aten.mul.Tensor)
    product.target = aten.mul_.Tensor
    return [product]


def bucket_never_filled(module):
    (copy,) = nodes(module, aten.copy_.default)
    copy.replace_all_uses_with(copy.args[0])
    module.graph.erase_node(copy)
    return nodes(module, c10d.all_gather_into_tensor_out.default)


def order_of_one_rank(module):
    """On rank 1, two gathers of the same size change places."""
    first, second = nodes(module, c10d.all_gather_into_tensor.default)[2:4]
    if dist.get_rank() == 1:
        first.prepend(second)
    return [first, second]


def collective_of_one_rank_dropped(module):
    (reduce,) = nodes(module, c10d.all_reduce_.default)
    if dist.get_rank() == 1:
        reduce.target, reduce.args = aten.mul_.Tensor, (reduce.args[0], 2)
    return [reduce]


def division_dropped(module):
    (division,) = nodes(module, aten._foreach_div.Scalar)
    division.update_arg(1, 1)
    return [division]


def fused_sum_becomes_average(module):
    fused = nodes(module, torch.ops.symm_mem.fused_matmul_reduce_scatter.default)[0]
    fused.update_arg(2, "avg")
    return [fused]


def zeros_left_out(module):
    (update,) = (node for node in module.graph.nodes if "index_put" in str(node.target))
    zeros = update.args[0]
    zeros.target, zeros.args = aten.empty.memory_format, zeros.args[:1]
    return [zeros]


COALESCED = CASES["ddp_coalesced"][2]
FAULTS = [
    (wrong_offset_in_a_bucket, FSDP, DP, GATHERS, "different"),
    (swapped_parts_of_a_bucket, FSDP, DP, SCATTERS, "different"),
    (first_slot_on_every_rank, FSDP, DP, GATHERS, "failed"),
    (sum_for_average, FSDP, DP, SCATTERS, "different"),
    (dropped_wait, FSDP, DP, GATHERS, "failed"),
    (narrower_type, FSDP, DP, SCATTERS, "different"),
    (buffer_reused_in_flight, FSDP, DP, SCATTERS, "failed"),
    (buffer_reused_while_live, DDP, DP, REDUCES, "different"),
    (bucket_never_filled, FSDP, DP, GATHERS, "different"),
    (order_of_one_rank, FSDP, DP, SCATTERS, "different"),
    (collective_of_one_rank_dropped, DDP, DP, REDUCES, "failed"),
    (division_dropped, DDP, DP, COALESCED, "different"),
    (fused_sum_becomes_average, SP, TP, ASYNC_TP, "different"),
    (zeros_left_out, DDP, DP, REDUCES, "different"),
]


@pytest.mark.parametrize(
    ("fault", "build", "mesh", "settings", "verdict"), FAULTS, ids=[each[0].__name__ for each in FAULTS]
)
def test_a_planted_fault_is_caught_and_blamed(fault, build, mesh, settings, verdict):
    culprits = {}

    def plant(module):
        culprits[dist.get_rank()] = [node.name for node in fault(module)]

    result = tandem.torch.check(build, mesh, inductor_config=settings, passes=[plant])
    print(result)
    assert (result.verdict, result.blame.pass_name) == (verdict, "plant")
    assert result.blame.node in culprits[result.blame.rank]
    assert result.blame.location.startswith(llama.__file__)
    assert result.blame.rank == 1 or "rank" not in fault.__name__
    assert "reads the result of 'all_gather_into_tensor_out" in result.message or fault is not dropped_wait
