"""Builds one step of a case, and saves it with Paddle's own functions."""

import numpy as np
import paddle


def _is_differentiable(value):
    return value.dtype in (paddle.float32, paddle.float64) and not value.stop_gradient


class Step:
    """The function's results, and then the gradients of its inputs by a random gradient of each result."""

    def __init__(self, function, *arrays):
        self.main, self.startup = paddle.static.Program(), paddle.static.Program()
        self.feed = {}
        paddle.seed(1)
        with paddle.static.program_guard(self.main, self.startup), paddle.utils.unique_name.guard():
            inputs = [self._input(array) for array in arrays]
            for x in inputs:
                x.stop_gradient = x.dtype != paddle.float32
            results = function(*inputs)
            results = list(results) if isinstance(results, list | tuple) else [results]
            results += self._gradients(
                list(filter(_is_differentiable, results)), list(filter(_is_differentiable, inputs))
            )
            self.outputs = {f"y{i}": result for i, result in enumerate(results)}
            for name, result in self.outputs.items():
                paddle._pir_ops.set_persistable_value(result, name)
        sources = (op for op in self.main.global_block().ops if op.name() in ("builtin.parameter", "pd_op.data"))
        self.variables = {op.result(0).name: op.result(0) for op in sources if op.result(0).persistable}

    def _input(self, array):
        name = f"x{len(self.feed)}"
        self.feed[name] = np.array(array)
        return paddle.static.data(name, array.shape, array.dtype)

    def _gradients(self, results, inputs):
        if not results or not inputs:
            return []
        random = np.random.default_rng(0)
        seeds = [self._input(random.normal(size=y.shape).astype(y.dtype.name.lower())) for y in results]
        return [dx for dx in paddle.static.gradients(results, inputs, seeds) if dx is not None]

    def save_and_run(self, stem, steps):
        """Writes the program and its first weights. Gives each step's outputs, and the variables after the last."""
        paddle.save(self.main, f"{stem}.json")
        scope = paddle.static.Scope()
        with paddle.static.scope_guard(scope):
            executor = paddle.static.Executor(paddle.CPUPlace())
            executor.run(self.startup)
            if self.variables:
                paddle.static.save_vars(executor, str(stem.parent), self.main, filename=f"{stem.name}.pdiparams")
            outputs = [executor.run(self.main, self.feed, list(self.outputs.values())) for _ in range(steps)]
        variables = {name: np.array(scope.find_var(name).get_tensor()) for name in self.variables}
        return [dict(zip(self.outputs, step, strict=True)) for step in outputs], variables
