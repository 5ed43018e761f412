"""Runs each op in Paddle and in Tandem, and compares the results."""

import math

import numpy as np
import paddle
import pytest
from op_cases import CASES
from paddle import nn
from saved_step import Step

import tandem

pytestmark = pytest.mark.usefixtures("static_mode")


def assert_close(ours, theirs, name):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
    if theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, err_msg=name)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_paddles(name, tmp_path):
    step = Step(*CASES[name])
    steps = 3 if step.variables else 1
    outputs, variables = step.save_and_run(tmp_path / "step", steps)
    result = tandem.run(tmp_path / "step.json", feeds=step.feed, steps=steps, threads=1)
    result.variables.pop("random_state", None)
    for ours, theirs in zip([*result.outputs, result.variables], [*outputs, variables], strict=True):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_close(ours[key], theirs[key], key)


def run_with_startup(step, folder, **options):
    paddle.save(step.main, str(folder / "step.json"))
    paddle.save(step.startup, str(folder / "step.startup.json"))
    return tandem.run(folder / "step.json", feeds=step.feed or None, seed=1, **options)


@pytest.mark.parametrize(
    "initializer",
    [
        nn.initializer.Normal(1, 2),
        nn.initializer.Uniform(-1, 3),
        nn.initializer.TruncatedNormal(1, 2, -0.5, 8),
        nn.initializer.TruncatedNormal(0, 0.02),
        nn.initializer.XavierUniform(),
        nn.initializer.KaimingNormal(),
    ],
    ids=lambda initializer: type(initializer).__name__,
)
def test_a_startup_program_draws_from_paddles_distribution(initializer, tmp_path):
    step = Step(lambda: paddle.create_parameter([200, 200], "float32", default_initializer=initializer) * 1)
    theirs = np.sort(step.save_and_run(tmp_path / "paddle", 1)[0][0]["y0"], None)
    ours = np.sort(run_with_startup(step, tmp_path).outputs[0]["y0"], None)
    # This is the Kolmogorov-Smirnov test, at a level of 1e-6.
    distance = np.abs(np.searchsorted(theirs, ours) - np.arange(ours.size)).max() / ours.size
    assert distance < math.sqrt(math.log(2e6) / ours.size)


def test_dropout_draws_anew_at_each_step_and_its_gradient_has_the_same_mask(tmp_path):
    step = Step(lambda x: nn.functional.dropout(x, 0.25), np.ones([100, 100], "float32"))
    first, second = run_with_startup(step, tmp_path, steps=2).outputs
    assert np.unique(first["y0"]).tolist() == pytest.approx([0, 4 / 3])
    assert np.mean(first["y0"] == 0) == pytest.approx(0.25, abs=0.02)
    assert np.mean((first["y0"] == 0) & (second["y0"] == 0)) == pytest.approx(1 / 16, abs=0.02)
    np.testing.assert_allclose(first["y1"], first["y0"] * step.feed["x1"], rtol=1e-6)
