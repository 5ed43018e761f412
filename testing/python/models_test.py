"""Holds whole training steps to eager PyTorch, on one rank and on several."""

import numpy as np
import pytest
import torch

import architectures
import llama
import tandem.torch

SEED = 1
TOLERANCE = 1e-5


def assert_like_eager(result, model, loss):
    """The ranks' losses are averaged. Copies of a gradient that differ between ranks have names of their own."""
    loss.backward()
    outputs = result.outputs[0]
    expected = {
        f"{name}.grad": weight.grad.numpy() for name, weight in model.named_parameters() if weight.grad is not None
    }
    assert {name for name in outputs if ".grad" in name} == expected.keys()
    errors = {name: np.abs(outputs[name] - gradient).max() for name, gradient in expected.items()}
    errors["loss"] = abs(np.mean([steps[0]["loss"] for steps in result.rank_outputs]) - loss.item())
    print(f"largest error: {np.max(list(errors.values())):.1e}")
    assert {name: error for name, error in errors.items() if not error <= TOLERANCE} == {}


@pytest.mark.parametrize("architecture", architectures.ALL)
def test_an_architecture(architecture):
    result = tandem.torch.run(lambda mesh: architecture(), seed=SEED)
    torch.manual_seed(SEED)
    model, inputs = architecture()
    assert_like_eager(result, model, model(**inputs)["loss"])


@pytest.mark.parametrize(
    ("ways", "mesh", "sizes"),
    [
        ("fsdp2", {"dp": 2}, {}),
        ("fsdp2", {"dp": 3}, {"rows": 6, "hidden": 2}),
        ("ddp", {"dp": 2}, {}),
        ("hooks", {"dp": 2}, {}),
        ("tp", {"tp": 2}, {}),
        ("sp", {"tp": 2}, {}),
        ("fsdp2 sp", {"dp": 2, "tp": 2}, {"layers": 2}),
    ],
    ids=str,
)
def test_llama_on_several_ranks(ways, mesh, sizes):
    result = tandem.torch.run(llama.build(*ways.split(), **sizes), mesh, seed=SEED)
    torch.manual_seed(SEED)
    model, batch = llama.whole(**sizes)
    assert_like_eager(result, model, model(*batch))


def test_a_two_dimensional_plan_equals_the_unsharded_model():
    tandem.torch.check(llama.build("fsdp2", "sp"), {"dp": 2, "tp": 2}, unsharded=llama.whole).assert_same()
