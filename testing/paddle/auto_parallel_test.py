"""Judges the programs that Paddle's auto-parallel engine makes, and the passes that it applies to them."""

import numpy as np
import paddle
import paddle.distributed as dist
import paddle.nn.functional as F
from paddle import nn
from paddle.distributed.fleet.utils import recompute

import tandem.paddle

BATCH, LENGTH, WIDTH, HIDDEN, VOCABULARY = 8, 3, 8, 128, 12
# By the name of a weight, the dimension that tensor parallelism splits.
SPLIT_DIMENSIONS = {"up.weight": 1, "up.bias": 0, "down.weight": 0, "head.weight": 1, "head.bias": 0}
BFLOAT16 = {"amp.enable": True, "amp.dtype": "bfloat16", "amp.level": "O1"}


class Layout:
    """Places tensors on a mesh of pipeline stages, data-parallel replicas and tensor-parallel parts."""

    def __init__(self, pp, dp, tp):
        ranks = np.arange(pp * dp * tp).reshape(pp, dp, tp)
        self.axes = [axis for axis, size in (("dp", dp), ("mp", tp)) if size > 1] or ["dp"]
        shape = [dp if axis == "dp" else tp for axis in self.axes]
        self.stages = [dist.ProcessMesh(stage.reshape(shape).tolist(), self.axes) for stage in ranks]
        dist.auto_parallel.set_mesh(
            self.stages[0] if pp == 1 else dist.ProcessMesh(ranks.reshape(pp, *shape), ["pp", *self.axes])
        )

    def placements(self, **dimensions):
        return [
            dist.Replicate() if dimensions.get(axis) is None else dist.Shard(dimensions[axis]) for axis in self.axes
        ]

    def place(self, tensor, stage, **dimensions):
        return dist.shard_tensor(tensor, self.stages[stage], self.placements(**dimensions))


class LanguageModel(nn.Layer):
    def __init__(self, layout, recomputes, activation):
        super().__init__()
        self.layout, self.recomputes, self.activation = layout, recomputes, activation
        self.embed, self.norm = nn.Embedding(VOCABULARY, WIDTH), nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        for name, weight in list(self.named_parameters()):
            layer, field = name.split(".")
            placed = layout.place(weight, -1 if layer == "head" else 0, mp=SPLIT_DIMENSIONS.get(name))
            setattr(getattr(self, layer), field, placed)

    def block(self, x):
        return x + self.down(self.activation(self.up(self.norm(x))))

    def forward(self, ids):
        x = self.embed(self.layout.place(ids, 0, dp=0))
        x = recompute(self.block, x) if self.recomputes else self.block(x)
        if len(self.layout.stages) > 1:
            x = dist.reshard(x, self.layout.stages[-1], self.layout.placements(dp=0))
        return self.head(x)

    def loss(self, logits, labels):
        return F.cross_entropy(logits, self.layout.place(labels, -1, dp=0), reduction="none").mean()


def make_strategy(settings):
    strategy = dist.auto_parallel.strategy.Strategy()
    for path, value in settings.items():
        group, field = path.split(".")
        setattr(getattr(strategy, group), field, value)
    return strategy


class AutoParallelCase(tandem.paddle.DistPassTestBase):
    def get_model(self, place, pp=1, dp=1, tp=1, settings=None, strategy=None, sharding=None, activation=F.gelu):
        paddle.disable_static()
        settings, layout = settings or {}, Layout(pp, dp, tp)
        strategy = strategy or make_strategy(settings)
        model = LanguageModel(layout, "recompute.enable" in settings, activation)
        optimizer = paddle.optimizer.AdamW(1e-2, parameters=model.parameters())
        if sharding:
            optimizer = dist.shard_optimizer(optimizer, sharding("dp", layout.stages[0]))
        ids, labels = (paddle.static.InputSpec([BATCH, LENGTH], "int64", name) for name in ("ids", "labels"))

        def reader():
            for _ in range(3):
                yield np.random.randint(VOCABULARY, size=(2, BATCH, LENGTH))

        return *tandem.paddle.to_static(model, [ids], [labels], model.loss, optimizer, strategy), reader

    def assert_more(self, result, *ops):
        for op in ops:
            self.assertGreater(result.on.count(f"pd_op.{op}"), result.off.count(f"pd_op.{op}"), result.on.op_counts)

    def assert_fully_compared(self, result):
        self.assertRegex(result.message, "9 gradients")
        self.assertIn("aged", result.covered, result)


class TestPartitioning(AutoParallelCase):
    def check_against_unsharded(self, *ops, **layout):
        result = self.check_main(unsharded={"pp": 1, "dp": 1, "tp": 1, "settings": None}, **layout)
        self.assert_more(result, *ops)
        self.assert_fully_compared(result)

    def test_data_parallel(self):
        self.check_against_unsharded("all_reduce", dp=2)

    def test_tensor_parallel(self):
        self.check_against_unsharded("all_reduce", "all_gather", tp=2)

    def test_pipeline(self):
        self.check_against_unsharded("send_v2", "recv_v2", pp=2)

    def test_pipeline_schedules(self):
        for schedule in ("FThenB", "1F1B"):
            with self.subTest(schedule):
                pipeline = {"enable": True, "schedule_mode": schedule, "accumulate_steps": 4, "pp_degree": 2}
                settings = {f"pipeline.{name}": value for name, value in pipeline.items()}
                self.check_against_unsharded("send_v2", "recv_v2", "gelu", pp=2, settings=settings)

    def test_all_three_at_once(self):
        self.ranks = 8
        self.check_against_unsharded("all_reduce", "send_v2", pp=2, dp=2, tp=2)


class TestPasses(AutoParallelCase):
    def check_pass(self, *ops, **on_arguments):
        result = self.check_main(dp=2, on_arguments=on_arguments)
        self.assert_more(result, *ops)
        self.assert_fully_compared(result)

    def test_recompute(self):
        self.numerics = "exact"
        self.check_pass("gelu", settings={"recompute.enable": True})

    def test_recompute_draws_another_mask_for_dropout(self):
        on_arguments = {"settings": {"recompute.enable": True}}
        result = self.check_main(dp=2, activation=F.dropout, on_arguments=on_arguments, expect="different")
        self.assertIn("other random numbers", result.message)

    def test_gradient_merge(self):
        self.check_pass("gelu", "add_", strategy=dist.Strategy({"gradient_merge": {"enable": True, "k_steps": 2}}))

    def test_gradients_accumulated_by_the_product(self):
        merge = {"gradient_merge.enable": True, "gradient_merge.k_steps": 2}
        fusion = {"fused_passes.fused_passes_list": ["fused_linear_param_grad_add_pass"]}
        result = self.check_main(dp=2, settings=merge, on_arguments={"settings": merge | fusion})
        self.assert_more(result, "fused_linear_param_grad_add")
        self.assert_fully_compared(result)

    def test_sharding_stage_1(self):
        self.check_pass("all_gather", sharding=dist.ShardingStage1)

    def test_sharding_stage_2(self):
        self.check_pass("reduce_scatter", "all_gather", sharding=dist.ShardingStage2)

    def test_sharding_stage_3(self):
        self.check_pass("reduce_scatter", "all_gather", sharding=dist.ShardingStage3)

    def test_bfloat16_autocast(self):
        self.numerics = "lowers-precision"
        self.check_pass("cast", settings=BFLOAT16)

    def test_bfloat16_autocast_is_more_than_rounding(self):
        result = self.check_main(dp=2, on_arguments={"settings": BFLOAT16}, expect="different")
        self.assertIn("16-bit floats", result.message)

    def check_gemm_epilogue_fusion(self, **arguments):
        # The pass matches a product and a sum with no cast between them.
        settings = BFLOAT16 | {"amp.custom_white_list": ["elementwise_add"]}
        fusion = {"fused_passes.fused_passes_list": ["fused_gemm_epilogue_pass"]}
        result = self.check_main(dp=2, settings=settings, on_arguments={"settings": settings | fusion}, **arguments)
        self.assert_more(result, "fused_gemm_epilogue", "fused_gemm_epilogue_grad")
        return result

    def test_gemm_epilogue_fusion(self):
        for activation in (F.relu, lambda x: F.gelu(x, approximate=True)):
            self.assert_fully_compared(self.check_gemm_epilogue_fusion(activation=activation))

    def test_gemm_epilogue_fusion_approximates_an_exact_gelu(self):
        self.check_gemm_epilogue_fusion(expect="different")
        self.numerics = "approximates=0.01"
        self.assert_fully_compared(self.check_gemm_epilogue_fusion())


class TestWrongSharding(AutoParallelCase):
    def apply_passes(self, main_prog, startup_prog):
        """Makes each reduce-scatter a mean, although the loss has already been divided by the number of ranks."""
        with paddle.static.program_guard(main_prog):
            for op in main_prog.global_block().ops:
                if op.name() == "pd_op.reduce_scatter":
                    paddle.pir.set_insertion_point_after(op)
                    mean = op.result(0) * 0.5
                    op.result(0).replace_all_uses_with(mean)
                    mean.get_defining_op().operand(0).set_source(op.result(0))

    def test_a_mean_in_place_of_the_sum(self):
        result = self.check_main(dp=2, on_arguments={"sharding": dist.ShardingStage2}, expect="different")
        self.assert_more(result, "reduce_scatter")
        self.assertIn(".grad", result.message)
