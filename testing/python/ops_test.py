"""Holds the lowering of each op to eager PyTorch, on PyTorch's own sample inputs, with their gradients."""

import sys
import unittest

import numpy as np
import pytest
import torch
import torch._inductor.inductor_prims
from torch.utils import _pytree as pytree

import tandem.torch
from tandem.torch._decompositions import OWN_DECOMPOSITIONS
from tandem.torch._rules import RULES

# PyTorch's samples import expecttest, which conda-forge lacks, only for the base class of its test cases.
sys.modules.setdefault("expecttest", unittest)
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402

aten, prims = torch.ops.aten, torch.ops.prims

POINTWISE = """abs add addcdiv addcmul bitwise_and bitwise_not bitwise_or bitwise_xor ceil clamp cos
div.floor_rounding div.no_rounding_mode div.trunc_rounding eq erf exp exp2 expm1 floor floor_divide fmod ge gt isinf
isnan le lerp log log10 log1p log2 logical_and logical_not logical_or logical_xor lt masked_fill maximum minimum mul
nan_to_num ne neg pow reciprocal remainder round rsqrt rsub sigmoid sign sin sqrt square sub tan tanh trunc where
__rpow__"""
REDUCTIONS = """all amax amin any argmax argmin cumsum linalg.vector_norm log_softmax logsumexp max.reduction_no_dim
max.reduction_with_dim mean min.reduction_no_dim min.reduction_with_dim softmax sort std sum topk var var_mean"""
PRODUCTS = "addmm baddbmm bmm dot einsum matmul mm mv outer"
SHAPES = """arange as_strided as_strided_scatter bool cat chunk clone constant_pad_nd contiguous diagonal
diagonal_scatter expand fill flip full full_like half int narrow ones_like permute repeat reshape roll scalar_tensor
select select_scatter slice slice_scatter split split_with_sizes squeeze stack transpose tril triu unbind unfold
unsqueeze view zero_ zeros"""
INDEXING = "__getitem__ gather index_add index_put index_select scatter scatter_add take_along_dim"
LAYERS = """adaptive_avg_pool2d avg_pool2d batch_norm binary_cross_entropy_with_logits conv1d conv2d conv3d
conv_transpose1d conv_transpose2d cross_entropy elu embedding gelu group_norm hardtanh interpolate.nearest layer_norm
leaky_relu linear max_pool2d mse_loss nll_loss pad.constant relu rms_norm scaled_dot_product_attention silu
softplus"""
NAMES = " ".join([POINTWISE, REDUCTIONS, PRODUCTS, SHAPES, INDEXING]).split()
NAMES += [f"nn.functional.{name}" for name in LAYERS.split()] + ["torch.ops.aten._safe_softmax.default"]
INFOS = {info.full_name: info for info in op_db}
# Some ops have hundreds of samples. These are taken evenly from among them.
MOST_SAMPLES = 16
# Each is a share of an element, and of its tensor's largest element.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.bfloat16: 2**-6, torch.float16: 2**-10}

lowered = set()


@pytest.fixture(autouse=True)
def note_what_is_lowered(monkeypatch):
    def noting(name, function):
        return lambda *args, **kwargs: lowered.add(name) or function(*args, **kwargs)

    for table in (RULES, OWN_DECOMPOSITIONS):
        for name, function in table.items():
            monkeypatch.setitem(table, name, noting(name, function))


def is_refused(name, dtype, sample):
    """Whether docs/pytorch.md lists the case as unsupported."""
    tensors = [leaf for leaf in pytree.tree_leaves(sample.args) if isinstance(leaf, torch.Tensor)]
    if name in ("__getitem__", "index_put"):
        indices = tensors[:-1] if name == "index_put" else tensors
        return any(index.dtype == torch.bool for index in indices)
    if name in ("scatter", "nn.functional.embedding"):
        return "reduce" in sample.kwargs or sample.kwargs.get("max_norm") is not None
    if name == "nn.functional.scaled_dot_product_attention":
        return sample.kwargs.get("dropout_p", 0) > 0
    if dtype == torch.int64:
        return (
            name.startswith("bitwise")
            or name in ("pow", "__rpow__", *PRODUCTS.split())
            or "conv" in name
            or "linear" in name
        )
    return False


def samples_of(name, dtype):
    info = INFOS[name]
    has_gradient = dtype == torch.float32 and info.supports_autograd
    samples = [
        sample for sample in info.sample_inputs("cpu", dtype, has_gradient) if not is_refused(name, dtype, sample)
    ]
    step = -(-len(samples) // MOST_SAMPLES) or 1
    return [(sample.input, list(sample.args), sample.kwargs) for sample in samples[::step]]


def assert_like_eager(function, samples):
    def apply_to_all(samples):
        results = [pytree.tree_leaves(function(first, *args, **kwargs)) for first, args, kwargs in samples]
        differentiable = [leaf for leaf in pytree.tree_leaves(results) if leaf.requires_grad]
        weighted = [(leaf * torch.arange(leaf.numel()).cos().view(leaf.shape)).sum() for leaf in differentiable]
        return {"results": results} | ({"loss": sum(weighted)} if weighted else {})

    def run_eagerly(convert):
        inputs = pytree.tree_map_only(
            torch.Tensor, lambda x: convert(x.detach()).requires_grad_(x.requires_grad), samples
        )
        eager = apply_to_all(inputs)
        if "loss" in eager:
            eager["loss"].backward()
        tensors = {
            f"results.{i}.{j}": leaf for i, leaves in enumerate(eager["results"]) for j, leaf in enumerate(leaves)
        }
        for path, leaf in pytree.tree_leaves_with_path(inputs):
            if isinstance(leaf, torch.Tensor) and leaf.grad is not None:
                keys = [str(getattr(key, "idx", getattr(key, "key", ""))) for key in path]
                tensors[".".join(["samples", *keys, "grad"])] = leaf.grad
        return {name: tensor.detach() for name, tensor in tensors.items()}

    actual = tandem.torch.run(lambda mesh: (apply_to_all, [samples])).outputs[0]
    expected = run_eagerly(torch.clone)
    assert expected
    for name, tensor in expected.items():
        tolerance = TOLERANCES.get(tensor.dtype, 0)
        array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        assert (actual[name].shape, actual[name].dtype) == (array.shape, array.dtype), name
        floor = tolerance * np.abs(array[np.isfinite(array)]).max(initial=1) if tolerance else 0
        if tensor.dtype == torch.float32 and not np.allclose(actual[name], array, tolerance, floor, equal_nan=True):
            # The rounding error may be PyTorch's own, so its float64 result decides.
            array = run_eagerly(lambda x: x.double() if x.dtype == torch.float32 else x.clone())[name].numpy()
        np.testing.assert_allclose(actual[name], array, tolerance, floor, err_msg=name)


def top_values_two_ways(x, k, dim=-1, *args):
    values, indices = x.topk(k, dim, *args)
    return values, x.gather(dim, indices)


CALLS = {
    # PyTorch leaves the order of equal elements open, unless a sort is stable.
    "sort": lambda x, dim=-1, descending=False, **named: x.sort(
        **({"dim": dim, "descending": descending} | named | {"stable": True})
    ),
    "topk": top_values_two_ways,
    # The samples' own wrapper only seeds the dropout.
    "nn.functional.scaled_dot_product_attention": torch.nn.functional.scaled_dot_product_attention,
}


@pytest.mark.parametrize("name", NAMES)
def test_an_op_on_pytorchs_samples(name):
    info = INFOS[name]
    dtypes = [torch.float32, torch.bfloat16, torch.int64, torch.bool]
    samples = [sample for dtype in dtypes if info.supports_dtype(dtype, "cpu") for sample in samples_of(name, dtype)]
    assert_like_eager(CALLS.get(name, info.op), samples)


X = torch.tensor([[0.5, -1.5, 2.5], [4.0, 0.0, -3.25]])
COUNTS = torch.tensor([[3, -7, 2], [0, 5, -1]])
ROWS = torch.tensor([1, -2, 1])


def written_through_views(x):
    y = x.clone()
    y[:, ::2].mul_(3)
    y.t()[1].zero_()
    y[y > 2] = -1.0
    torch.add(x[0], 1, out=y[1])
    return y


# PyTorch has no samples for these overloads. The last are forms that rules serve without being listed.
OTHER_CALLS = {
    "scalars": lambda x, n, _: [
        getattr(aten, name).Scalar(each, 2)
        for name in "add sub mul div fmod remainder eq ne lt le gt ge".split()
        for each in (x, n)
    ],
    "modes": lambda x, n, _: [aten.div.Scalar_mode(n, 2, rounding_mode="floor"), aten.pow.Scalar(2, x), n**3, x**-0.5],
    "fills": lambda x, n, _: [
        aten.fill.Tensor(x, n[0, 0]),
        aten.fill.Scalar(n, 4),
        aten.copy(x, n[0]),
        x * torch.tensor([1.0, 2, 3]),
    ],
    "indices": lambda x, n, rows: [
        aten._unsafe_index(x, [rows]),
        aten._unsafe_index_put(x, [rows], x[0], True),
        n.any([0, 1]),
    ],
    "prims": lambda x, n, _: [
        prims.fma(x, x, x),
        prims.convert_element_type(x, torch.int64),
        prims.device_put(x, torch.device("cpu")),
        prims.iota(4, start=3, step=-2, dtype=torch.int64, device="cpu", requires_grad=False),
        *prims.prepare_softmax_online(x, 1),
    ],
    "special_numbers": lambda x, n, _: [
        function(each)
        for function in (torch.log1p, torch.expm1, torch.round, torch.sign, torch.ceil)
        for each in (x / 0, x * 1e-9, x * 1e9)
    ],
    "foreach": lambda x, n, _: [*torch._foreach_div([x, x[0]], 2), *torch._foreach_addcmul([x], [x], [x], 0.5)],
    "sort": lambda x, n, _: [*x.sort(), *n.sort(0, True)],
    "writes": lambda x, n, _: written_through_views(x),
}


@pytest.mark.parametrize("name", OTHER_CALLS)
def test_an_op_that_has_no_samples(name):
    assert_like_eager(OTHER_CALLS[name], [(X, [COUNTS, ROWS], {})])


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: torch.rand(x.shape),
        lambda x: torch.randn(x.shape),
        torch.rand_like,
        torch.randn_like,
        torch.bernoulli,
        lambda x: x.clone().uniform_(-3, 5),
        lambda x: x.clone().normal_(2, 3),
        lambda x: torch.nn.functional.dropout(x, 0.25),
    ],
)
def test_a_random_op_has_pytorchs_distribution(draw):
    x = torch.full((100_000,), 0.25)
    outputs = tandem.torch.run(lambda mesh: (lambda x: [draw(x), draw(x)], x), seed=1).outputs[0]
    eager = draw(x).numpy()
    # These are ten standard errors.
    for statistic in (np.mean, np.std):
        assert statistic(outputs["output.0"]) == pytest.approx(statistic(eager), abs=0.045 * eager.std())
    assert abs(np.corrcoef(outputs["output.0"], outputs["output.1"])[0, 1]) < 0.03


def test_every_op_of_the_tables_was_tested():
    """This needs all of the tests above to have run."""
    assert RULES.keys() | OWN_DECOMPOSITIONS.keys() == lowered
