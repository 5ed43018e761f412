"""Small programs that between them use each op of the importer that Paddle can run on a CPU."""

import numpy as np
import paddle
import paddle.incubate.nn.functional as fused
import paddle.nn.functional as F
from paddle import _C_ops as ops
from paddle import nn, optimizer

_random = np.random.default_rng(0)


def normal(*shape):
    return _random.normal(size=shape).astype("float32")


def positive(*shape):
    return _random.uniform(0.5, 2, shape).astype("float32")


def ids(count, *shape):
    return _random.integers(0, count, shape)


def whole(*shape):
    """Small whole numbers, which tie with each other."""
    return _random.integers(-2, 3, shape).astype("float32")


def mask(*shape):
    return _random.random(shape) < 0.5


X, Y, ROW, CUBE, IMAGES = normal(3, 4), normal(3, 4), normal(4), normal(2, 3, 4), normal(2, 4, 7, 6)
# These lie on each side of the activations' kinks, and on them.
KINKS = np.array([-7, -3, -2.5, -1, -0.5, 0, 0.5, 1, 2.5, 3, 6, 7], "float32")
SIGNED, DIVISORS = np.array([7, -7, 7, -7, 6, 0]), np.array([2, 2, -2, -2, -3, 5])
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 3e38], "float32")
LABELS = np.array([1, -100, 3])


def no_gradient(function):
    def detached(*inputs):
        for x in inputs:
            x.stop_gradient = True
        return function(*inputs)

    return detached


def in_place(op, *arguments):
    """Gives the op's result, and what a reader of its operand sees before and after it."""

    def overwrite(x, *others):
        x = x * 1
        before = x * 2
        return before, op(x, *others, *arguments), x * 3

    return no_gradient(overwrite)


def reductions(name, kept_axes):
    reduce = getattr(paddle, name)
    return lambda x: (reduce(x), reduce(x, -1), reduce(x, kept_axes, keepdim=True))


def set_slice(index):
    def assign(x, *value):
        return paddle.static.setitem(x, index, value[0] if value else 2.5)

    return no_gradient(assign)


def trained(make_optimizer, make_layer=lambda: nn.Linear(4, 3)):
    def step(x):
        loss = (make_layer()(x).sin() * 3).mean()
        make_optimizer().minimize(loss)
        return loss.detach()

    return no_gradient(step)


def loss_scaling(gradient):
    def state(value, dtype):
        return paddle.pir.core.create_persistable_value(dtype, [1], initializer=nn.initializer.Constant(value))

    scale, good, bad = state(8, "float32"), state(0, "int32"), state(0, "int32")
    gradients, overflows = ops.check_finite_and_unscale_([gradient * 1], scale)
    results = ops.update_loss_scaling_(gradients, overflows, scale, good, bad, 2, 2, 2.0, 0.25, False)
    return results[0][0], overflows


def batch_norm(training, **options):
    def normalize(x, variance, gain, bias):
        variance.stop_gradient = True
        return F.batch_norm(x, variance - 1, variance * 1, gain, bias, training, **options)

    return normalize, IMAGES[:, :, :, :4], positive(4), normal(4), normal(4)


def pool(kind, **options):
    return lambda x: getattr(F, f"{kind}_pool2d")(x, **options), whole(2, 4, 7, 6) if "max" in kind else IMAGES


def convolution(weights=(6, 4, 3, 2), x=IMAGES, **options):
    return lambda x, w: F.conv2d(x, w, **options), x, normal(*weights)


def product(a, b, transpose_x=False, transpose_y=False):
    return lambda x, y: paddle.matmul(x, y, transpose_x, transpose_y), normal(*a), normal(*b)


# By name, a function and the arrays that it takes.
CASES = {
    **{name: (getattr(paddle, name), X) for name in "cos erf exp sin square tanh".split()},
    **{name: (getattr(paddle, name), positive(3, 4)) for name in "log reciprocal rsqrt sqrt".split()},
    **{
        name: (getattr(F, name), KINKS)
        for name in "gelu hardsigmoid hardswish leaky_relu relu relu6 sigmoid silu swish".split()
    },
    **{
        name: (getattr(paddle, name), normal(2, 1, 4), positive(3, 1))
        for name in "add subtract multiply divide".split()
    },
    **{
        name: (getattr(paddle, name), whole(5, 6), whole(6))
        for name in "equal not_equal less_than less_equal greater_than greater_equal maximum minimum".split()
    },
    **{name: (getattr(paddle, name), SPECIAL) for name in "isnan isinf isfinite".split()},
    "abs": (paddle.abs, KINKS),
    "floor": (no_gradient(paddle.floor), KINKS),
    "gelu_tanh": (lambda x: F.gelu(x, True), KINKS),
    "square_of_itself": (lambda x: x * x + x, X),
    "powers": (lambda x, y: (x**2, x**-1.5, x**y), positive(3, 4), Y),
    "scale": (lambda x: (paddle.scale(x, 2, 3), paddle.scale(x, 2, 3, False)), X),
    "scale_by_tensor": (no_gradient(lambda x, s: paddle.scale(x, s, 3, False)), X, normal(1)),
    "scale_integers": (lambda x: (x * 3 + 1, -x, paddle.scale(x, 0.5, 1.5)), SIGNED),
    "integer_division": (lambda x, y: (x // y, x % y, ops.divide(x, y)), SIGNED, DIVISORS),
    "remainder": (no_gradient(paddle.remainder), X * 5, Y),
    "clip": (lambda x: paddle.clip(x, -1, 3), KINKS),
    "add_n": (lambda *terms: paddle.add_n(list(terms)), X, Y, X),
    "where": (paddle.where, mask(3, 4), X, Y),
    "masked_fill": (paddle.masked_fill, CUBE, mask(3, 1), normal()),
    "logic": (lambda a, b: (a & b, a | b, ~a, a.logical_and(b), a.logical_or(b), a.logical_not()), mask(9), mask(9)),
    "swiglu": (lambda x, y: (fused.swiglu(x, y), fused.swiglu(x)), X, Y),
    "casts": (
        lambda x: (x.cast("float64"), x.cast("int32"), x.cast("bool"), x.cast("bfloat16").cast("float32")),
        KINKS,
    ),
    # Reductions
    **{name: (reductions(name, [0, 2]), whole(2, 3, 4)) for name in "sum mean max min".split()},
    **{name: (reductions(name, 0), whole(5, 6)) for name in ("argmax", "argmin")},
    **{name: (reductions(name, 0), mask(3, 2)) for name in ("any", "all")},
    "sum_of_bools": (paddle.sum, mask(9)),
    "mean_all": (F.l1_loss, X, Y),
    "cumsum": (lambda x: (x.cumsum(1), x.cumsum()), CUBE),
    "variance": (lambda x: x.var(-1), CUBE),
    # Shapes
    "reshape": (lambda x: (x.reshape([0, -1]), x.flatten(1), x.unsqueeze([0, -1]).squeeze([0, 1])), CUBE),
    "transpose": (lambda x: x.transpose([2, 0, 1]), CUBE),
    "expand": (lambda x, y: (x.expand([2, -1, 4]), x.expand_as(y)), normal(3, 1), CUBE),
    "tile": (lambda x: (x.tile([2, 1, 3]), x.tile([2]), x.repeat_interleave(2, 1)), X),
    "join": (lambda x, y: (paddle.concat([x, y, x], -1), paddle.stack([x, y], 1)), X, Y),
    "split": (lambda x: (*x.split([1, -1], 2), *x.chunk(2, -1), *x.unbind(1)), CUBE),
    "flip": (lambda x: x.flip([0, -1]), CUBE),
    "pad": (lambda x: (F.pad(x, [0, 1, 2, 0, 0, 0, 1, 1], value=2.0), F.pad(x, [1, 2, 0, 3], value=-1.0)), IMAGES),
    "triangles": (lambda x: (x.tril(-1), x.triu(1)), CUBE),
    "assign": (lambda x: (paddle.assign(x), ops.memcpy(x.detach(), 0)), X),
    "assign_out": (in_place(lambda x, y: ops.assign_out_(y, x)), X, Y),
    "constants": (
        lambda x: (
            paddle.arange(1, 8, 3),
            paddle.arange(0.5, 2, 0.25),
            paddle.eye(2, 3),
            paddle.full([2], 7, "int32"),
            paddle.full([2], True, "bool"),
            paddle.full(paddle.shape(x), -np.inf),
            paddle.full_like(x, 3),
            paddle.assign(np.array([[1.5, -2]], "float32")),
            paddle.assign(np.array([2**40 + 1])),
            paddle.numel(x),
            ops.shape(x),
        ),
        X,
    ),
    # Indexing
    "slices": (
        lambda x: (x[1], x[:, -2:], x[..., 1:99], x[:, -1, None], x[:, ::2], x[..., ::-1], x[..., 3:0:-2]),
        CUBE,
    ),
    "gather": (lambda x, i: (x.gather(i, 1), x.index_select(i, 2)), CUBE, np.array([2, 0, 2])),
    "gather_nd": (paddle.gather_nd, CUBE, np.array([[1, 2], [0, 0], [1, 2]])),
    "take_along_axis": (lambda x, i: x.take_along_axis(i, 1), X, ids(4, 3, 2)),
    "one_hot": (lambda i: F.one_hot(i, 5), ids(5, 2, 3)),
    "embedding": (lambda i, w: (F.embedding(i, w), F.embedding(i, w, padding_idx=1)), ids(3, 2, 5), X),
    "embedding_shard": (lambda w, i: ops.c_embedding(w, i, 2, 8), X, np.arange(8)),
    "set_number": (set_slice((slice(None), slice(0, None, 2))), CUBE),
    "set_tensor": (set_slice((slice(None), 1)), CUBE, ROW),
    # Products
    "matmul": product((3, 4), (4, 5)),
    "matmul_transposed": product((4, 3), (5, 4), True, True),
    "matmul_rows": product((2, 3, 4), (5, 4), False, True),
    "matmul_broadcast": product((2, 1, 4, 3), (1, 5, 4, 2), True),
    "matmul_vector_left": product((4,), (2, 4, 3)),
    "matmul_vector_right": product((2, 3, 4), (4,)),
    "dot": product((4,), (4,)),
    "bmm": (paddle.bmm, CUBE, normal(2, 4, 5)),
    "einsum": (no_gradient(lambda x, y: ops.einsum([x, y], "bij,kj->bki")[0]), CUBE, X),
    # Layers
    "softmax": (lambda x: (F.softmax(x), F.softmax(x, 1), F.log_softmax(x, 0)), CUBE),
    "cross_entropy": (F.cross_entropy, X, LABELS),
    "cross_entropy_axis": (lambda x, i: F.cross_entropy(x, i, axis=1, reduction="none"), CUBE, ids(3, 2, 4)),
    "cross_entropy_soft": (lambda x, y: F.cross_entropy(x, F.softmax(y).detach(), soft_label=True), X, Y),
    "cross_entropy_smooth": (lambda x, i: F.cross_entropy(x, i, label_smoothing=0.1), X, ids(4, 3)),
    "label_smooth": (no_gradient(lambda y, prior: F.label_smooth(y, prior, 0.2)), X, normal(1, 4)),
    "dropout_off": (
        lambda x: [
            F.dropout(x, 0.25, training=False, mode=mode) for mode in ("upscale_in_train", "downscale_in_infer")
        ],
        X,
    ),
    "dropout_all": (lambda x: F.dropout(x, 1.0), X),
    "attention": (lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), *normal(3, 2, 5, 2, 8)),
    "layer_norm": (lambda x, w, b: (F.layer_norm(x, 4, w, b), F.layer_norm(x, [3, 4])), CUBE, ROW, normal(4)),
    "batch_norm": batch_norm(True),
    "batch_norm_channels_last": batch_norm(True, data_format="NHWC"),
    "batch_norm_frozen": batch_norm(False),
    # Images
    "conv": convolution(stride=[2, 1], padding=[1, 2]),
    "conv_dilated": convolution(dilation=2, padding=[0, 1, 2, 0]),
    "conv_same": convolution(stride=2, padding="SAME"),
    "conv_valid_channels_last": convolution((5, 6, 2, 2), padding="VALID", data_format="NHWC"),
    "conv_groups": convolution((6, 2, 3, 3), groups=2),
    "conv_depthwise": convolution((8, 1, 3, 3), groups=4, padding=1),
    "max_pool": pool("max", kernel_size=3, stride=2, padding=1),
    "max_pool_ceil": pool("max", kernel_size=[2, 3], stride=2, ceil_mode=True),
    "max_pool_channels_last": pool("max", kernel_size=2, padding="SAME", data_format="NHWC"),
    "avg_pool": pool("avg", kernel_size=3, stride=2, padding=1),
    "avg_pool_with_padding": pool("avg", kernel_size=3, stride=2, padding=1, exclusive=False, ceil_mode=True),
    "adaptive_pool": pool("adaptive_avg", output_size=[3, 2]),
    "adaptive_pool_to_one": pool("adaptive_avg", output_size=1),
    # Writing in place
    **{
        f"{name}_": (in_place(getattr(ops, f"{name}_")), positive(3, 4))
        for name in "abs cos erf exp floor log reciprocal relu rsqrt sigmoid silu sin sqrt square tanh".split()
    },
    **{
        f"{name}_": (in_place(getattr(ops, f"{name}_")), X, positive(4))
        for name in "add subtract multiply divide".split()
    },
    "scale_": (in_place(ops.scale_, 2.0, 1.0, True), X),
    "reshape_": (no_gradient(lambda x: ops.reshape_(x * 1, [2, 6])), X),
    "softmax_": (in_place(ops.softmax_, -1), X),
    "full_": (in_place(ops.full_, [3, 4], 5.0, paddle.float32, paddle.CPUPlace()), X),
    "shared_buffer": (in_place(lambda x, y: ops.add_(ops.share_data_(x), y)), X, Y),
    "copied_buffer": (in_place(lambda x, y: ops.add_(x.reshape([3, 4]), y)), X, Y),
    # Training
    "sgd": (trained(lambda: optimizer.SGD(0.1, weight_decay=0.1)), X),
    "momentum": (trained(lambda: optimizer.Momentum(0.1, weight_decay=0.1)), X),
    "nesterov": (trained(lambda: optimizer.Momentum(0.1, use_nesterov=True)), X),
    "adam": (trained(lambda: optimizer.Adam(0.1, 0.8, 0.9, 1e-2)), X),
    "amsgrad": (trained(lambda: optimizer.Adam(0.5, 0.8, 0.5, amsgrad=True)), X),
    "adamw": (trained(lambda: optimizer.AdamW(0.1, 0.8, 0.9, 1e-2, weight_decay=0.3)), X),
    "adamw_some_decay": (trained(lambda: optimizer.AdamW(0.1, apply_decay_param_fun=lambda name: "w" in name)), X),
    "clip_by_global_norm": (trained(lambda: optimizer.SGD(0.1, grad_clip=nn.ClipGradByGlobalNorm(0.1))), X),
    "clip_by_norm": (trained(lambda: optimizer.SGD(0.1, grad_clip=nn.ClipGradByNorm(0.1))), X),
    "running_statistics": (trained(lambda: optimizer.SGD(0.1), lambda: nn.BatchNorm2D(4, 0.6)), IMAGES),
    "loss_scale_grows": (no_gradient(loss_scaling), X),
    "loss_scale_shrinks": (no_gradient(loss_scaling), SPECIAL),
}
