"""Checks an FX pass, one of Inductor's, and a parallel plan. Run it with pytest."""

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tandem
import tandem.torch


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Sequential(nn.Linear(16, 32), nn.ReLU())
        self.down = nn.Linear(32, 16)

    def forward(self, x):
        return self.down(self.up(x)).square().mean()


def build_whole():
    return Model(), torch.randn(8, 16)


def build(mesh):
    model, batch = build_whole()
    parallelize_module(model, mesh["tp"], {"up.0": ColwiseParallel(), "down": RowwiseParallel()})
    for module in (model.up, model):
        fully_shard(module, mesh=mesh["dp"])
    return model, batch.chunk(mesh["dp"].size())[mesh["dp"].get_local_rank()]


def sum_then_divide(module):
    """Reduces gradients with a sum, for a network that cannot average."""
    for node in list(module.graph.nodes):
        if node.target == torch.ops._c10d_functional.reduce_scatter_tensor.default and node.args[1] == "avg":
            with module.graph.inserting_before(node):
                share = module.graph.call_function(torch.ops.aten.div.Tensor, (node.args[0], node.args[2]))
            node.args = (share, "sum", *node.args[2:])


def sum_only(module):
    """The same pass, with the division forgotten."""
    for node in module.graph.nodes:
        if node.target == torch.ops._c10d_functional.reduce_scatter_tensor.default:
            node.update_arg(1, "sum")


def test_my_pass():
    tandem.torch.check(build, mesh={"dp": 2, "tp": 2}, passes=[sum_then_divide]).assert_same()


def test_a_wrong_pass_is_blamed(tmp_path):
    result = tandem.torch.check(build, mesh={"dp": 2, "tp": 1}, passes=[sum_only])
    print(result)
    assert result.verdict == "different"
    assert result.blame.node.startswith("reduce_scatter_tensor")
    result.report(tmp_path / "report.html")


def test_inductors_bucketing():
    config = {"bucket_all_gathers_fx": "all"}
    result = tandem.torch.check(build, mesh={"dp": 2, "tp": 1}, inductor_config=config, asserts=["all_gather<=1"])
    result.assert_same()


def test_my_parallel_plan():
    tandem.torch.check(build, mesh={"dp": 2, "tp": 2}, unsharded=build_whole).assert_same()


def test_one_of_tandems_own_passes():
    tandem.check("gpt:size=tiny", ranks=2, passes=["fuse_all_reduce"]).assert_same()
