"""Checks one of Paddle's passes on a data-parallel training step. Run it with Python, or with pytest."""

import unittest

import numpy as np
import paddle
import paddle.distributed as dist

from tandem.paddle import DistPassTestBase


class TestCommonSubexpressions(DistPassTestBase):
    def get_model(self, place, batch_size):
        main_prog, startup_prog = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main_prog, startup_prog):
            x = paddle.static.data("x", [batch_size, 8], "float32")
            label = paddle.static.data("label", [batch_size], "int64")
            model = paddle.nn.Sequential(paddle.nn.Linear(8, 16), paddle.nn.GELU(), paddle.nn.Linear(16, 4))
            loss = paddle.nn.functional.cross_entropy(model(x), label)
            optimizer = paddle.optimizer.AdamW(1e-2)
            params_grads = optimizer.backward(loss / dist.get_world_size())
            for _, grad in params_grads:
                dist.all_reduce(grad)
            optimizer.apply_gradients(params_grads)

        def reader():
            for _ in range(3):
                yield np.random.randn(batch_size, 8).astype("float32"), np.random.randint(4, size=batch_size)

        return main_prog, startup_prog, [x, label], [loss], reader

    def apply_passes(self, main_prog, startup_prog):
        manager = paddle.pir.PassManager()
        manager.add_pass("common_subexpression_elimination_pass", {})
        manager.run(main_prog)

    def test_batch_of_4(self):
        result = self.check_main(batch_size=4)
        self.assertLess(result.on.count("pd_op.full"), result.off.count("pd_op.full"))


if __name__ == "__main__":
    unittest.main()
