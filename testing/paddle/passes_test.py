"""Judges Paddle's passes on programs that are written for each rank."""

import json
import tempfile
from pathlib import Path

import numpy as np
import paddle
import paddle.distributed as dist
import paddle.nn.functional as F
from paddle import _C_ops as ops
from paddle import nn

import tandem.paddle

SUM, MAX = 0, 1


def model_of(function, **shapes):
    """Gives what get_model does, for a function of float32 inputs that are drawn at random."""
    inputs = [paddle.static.data(name, shape, "float32") for name, shape in shapes.items()]

    def reader():
        for _ in range(2):
            yield [np.random.randn(*shape).astype("float32") for shape in shapes.values()]

    outputs = function(*inputs)
    return paddle.static.default_main_program(), paddle.static.default_startup_program(), inputs, outputs, reader


def run_pass(name, program):
    manager = paddle.pir.PassManager(4)
    manager.add_pass(name, {})
    manager.run(program)


class TestLocalPasses(tandem.paddle.DistPassTestBase):
    ranks = 1

    def apply_passes(self, main_prog, startup_prog):
        run_pass(self.name, main_prog)

    def check(self, name, op, function, shape, change=1):
        self.name = name
        result = self.check_main(lambda place: model_of(function, x=shape))
        self.assertGreater(change * (result.on.count(op) - result.off.count(op)), 0)
        self.assertIn("aged", result.covered, result)

    def test_common_subexpressions(self):
        def step(x):
            loss = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.25)(x).sin().mean() + x.sin().mean() + x.sin().sum()
            paddle.optimizer.AdamW(1e-2, grad_clip=nn.ClipGradByGlobalNorm(1.0)).minimize(loss)
            return loss

        self.numerics = "exact"
        self.check("common_subexpression_elimination_pass", "pd_op.sin", step, [2, 3, 8], change=-1)

    def test_product_with_bias_and_activation(self):
        self.check("matmul_add_act_fuse_pass", "pd_op.fc", lambda x: F.relu(nn.Linear(8, 4)(x)) * 2, [2, 3, 8])

    def test_residual_and_layer_norm(self):
        def block(x):
            return nn.TransformerEncoderLayer(8, 2, 16, dropout=0)(x) * 2

        self.check("add_norm_fuse_pass", "pd_op.fused_bias_residual_layernorm", block, [2, 3, 8])

    def test_rms_norm(self):
        def norm(x):
            gain = paddle.create_parameter([8], "float32")
            return paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * x * gain * 2

        self.check("add_norm_fuse_pass", "pd_op.fused_rms_norm_quant", norm, [2, 3, 8])

    def test_convolution_and_batch_norm(self):
        def block(x):
            layers = nn.Sequential(nn.Conv2D(2, 4, 3, bias_attr=False), nn.BatchNorm2D(4))
            layers.eval()
            return layers(x) * 2

        self.check("conv2d_bn_fuse_pass", "pd_op.batch_norm_", block, [2, 2, 5, 5], change=-1)


class TestReduceScatter(tandem.paddle.DistPassTestBase):
    """The pass turns an all-reduce, of which each rank keeps its own part, into a reduce-scatter."""

    def get_model(self, place, axis, reduction):
        def own_part(x, w):
            total = ops.all_reduce_(paddle.matmul(x, w, transpose_y=True), 0, reduction)
            return paddle.assign(paddle.split(paddle.assign(total), 2, axis)[dist.get_rank()])

        return model_of(own_part, x=[4, 6], w=[4, 6])

    def apply_passes(self, main_prog, startup_prog):
        program = self.with_slice_for_split(main_prog)
        # The pass copies these attributes, and fails if they are absent.
        for op in program.global_block().ops:
            if op.name() == "pd_op.all_reduce_":
                op.set_str_attr("execution_stream", "default")
                op.set_bool_attr("force_record_event", False)
                op.set_str_attr("event_to_record", "reduced")
                op.set_int_array_attr("events_to_wait", [])
        run_pass("fuse_allreduce_split_to_reducescatter_pass", program)
        return program

    @staticmethod
    def with_slice_for_split(program):
        """The pass looks for builtin.slice, which Python can make only by editing a saved program."""
        rank = dist.get_rank()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "program.json")
            paddle.save(program, str(path))
            document = json.loads(path.read_text())
            (split,) = (op for op in document["program"]["regions"][0]["blocks"][0]["ops"] if op["#"] == "0.split")
            index = {"N": "index", "AT": {"#": "0.a_i32", "D": rank}}
            split |= {"#": "0.slice", "A": [index], "O": [split["O"][rank]], "OA": []}
            path.write_text(json.dumps(document))
            return paddle.load(str(path))

    def check(self, expect, **arguments):
        result = self.check_main(expect=expect, **arguments)
        self.assertEqual([result.on.count("pd_op.reduce_scatter"), result.on.count("pd_op.all_reduce_")], [1, 0])
        return result

    def test_is_right_on_a_sum_along_axis_0(self):
        self.check("same", axis=0, reduction=SUM)

    def test_is_wrong_along_axis_1(self):
        self.assertIn("f32[2,4]", self.check("failed", axis=1, reduction=SUM).message)

    def test_is_wrong_on_a_maximum(self):
        self.assertEqual(self.check("different", axis=0, reduction=MAX).blame.op, "reduce_scatter")


class TestTensorParallelOps(tandem.paddle.DistPassTestBase):
    """Paddle runs these ops only on GPUs. Each test has the ranks share out what one rank computes alone."""

    def check(self, alone, shared, **shapes):
        def model(place, is_shared=True):
            return model_of(shared if is_shared else alone, **shapes)

        self.check_main(model, unsharded={"is_shared": False})

    @staticmethod
    def own_columns(x):
        return x.chunk(2, -1)[dist.get_rank()]

    def test_product(self):
        def shared(x, w):
            part = paddle.matmul(self.own_columns(ops.c_identity(x, 0, True, True)), self.own_columns(w), False, True)
            return ops.mp_allreduce_sum(part, 0)

        self.check(lambda x, w: paddle.matmul(x, w, False, True), shared, x=[3, 6], w=[5, 6])

    def test_cross_entropy(self):
        def results(x, loss_of):
            x.stop_gradient = False
            loss = loss_of(paddle.assign(np.array([[0], [5], [-100], [3], [2]])))
            return [loss, paddle.static.gradients(loss * loss, x)[0]]

        def alone(x):
            return results(x, lambda labels: F.softmax_with_cross_entropy(x, labels))

        def shared(x):
            x = self.own_columns(x)
            loss, dx = results(x, lambda labels: ops.c_softmax_with_cross_entropy(x, labels, -100, 0, rank(), 2)[1])
            return [loss, ops.c_concat(dx, rank(), 2, 0, True, True)]

        rank = dist.get_rank
        self.check(alone, shared, x=[5, 6])

    def test_all_to_all_and_broadcast(self):
        def shared(x):
            pair = paddle.stack([x, x * 2]) * (dist.get_rank() + 1)
            return ops.broadcast(ops.all_to_all(pair, 0), 0, 1)

        self.check(lambda x: paddle.stack([x * 2, x * 4]), shared, x=[3])
