"""Checks what Paddle's auto-parallel engine makes of a model. Run it with Python, or with pytest."""

import unittest

import numpy as np
import paddle
import paddle.distributed as dist

import tandem.paddle


class Model(paddle.nn.Layer):
    def __init__(self, mesh):
        super().__init__()
        self.mesh = mesh
        self.linear = paddle.nn.Linear(8, 4)
        self.linear.weight = dist.shard_tensor(self.linear.weight, mesh, [dist.Replicate()])
        self.linear.bias = dist.shard_tensor(self.linear.bias, mesh, [dist.Replicate()])

    def forward(self, x):
        return self.linear(dist.shard_tensor(x, self.mesh, [dist.Shard(0)]))

    def loss(self, prediction, y):
        return paddle.nn.functional.mse_loss(prediction, dist.shard_tensor(y, self.mesh, [dist.Shard(0)]))


class TestDataParallel(tandem.paddle.DistPassTestBase):
    def get_model(self, place, zero=False):
        paddle.disable_static()
        mesh = dist.ProcessMesh(list(range(dist.get_world_size())), ["dp"])
        model = Model(mesh)
        optimizer = paddle.optimizer.AdamW(1e-2, parameters=model.parameters())
        if zero:
            optimizer = dist.shard_optimizer(optimizer, dist.ShardingStage2("dp", mesh))
        x, y = paddle.static.InputSpec([4, 8], "float32", "x"), paddle.static.InputSpec([4, 4], "float32", "y")

        def reader():
            for _ in range(3):
                yield np.random.randn(4, 8).astype("float32"), np.random.randn(4, 4).astype("float32")

        return *tandem.paddle.to_static(model, [x], [y], model.loss, optimizer), reader

    def test_against_one_rank(self):
        self.check_main(unsharded={})

    def test_zero(self):
        self.check_main(on_arguments={"zero": True})


if __name__ == "__main__":
    unittest.main()
