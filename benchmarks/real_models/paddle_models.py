"""Usage: paddle_models.py [WORD...]

Saves models with Paddle, or those whose names have one of the words, and compares what Tandem makes of the files with
Paddle's own results: on one rank, on two, and with -O. Some are also compared after three training steps.
"""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import nn
from paddle.vision import models
from paddle_networks import LENGTH, VOCABULARY, Llama, Transformer
from safetensors.numpy import load_file
from tandem_cli import losses_of, tandem

LIMIT = 1e-5
STEPS, BATCH, CLASSES = 3, 8, 10
WAYS = {"1 rank": [], "2 ranks": ["--ranks", "2"], "-O": ["-O"]}
Arrays = dict[str, NDArray[Any]]


@dataclass
class Model:
    make: Callable[[], Any]
    # The shape of one example. With one dimension of LENGTH, it is ids.
    shape: tuple[int, ...]
    optimizer: Callable[[], Any] | None = None
    dtype: str = "float32"

    def draw(self, rows: int) -> Arrays:
        random = np.random.default_rng(0)
        if self.shape == (LENGTH,):
            return dict(zip("xy", random.integers(VOCABULARY, size=(2, rows, LENGTH)), strict=True))
        x = random.standard_normal((rows, *self.shape), "float32").astype(self.dtype)
        return {"x": x, "y": random.integers(CLASSES, size=rows)}


def adamw() -> Any:
    # The gradient of attention's key bias is only rounding error. An epsilon of 1e-8 would make whole steps of it.
    return paddle.optimizer.AdamW(1e-3, epsilon=1e-5, grad_clip=nn.ClipGradByGlobalNorm(1.0))


def vision(name: str, size: int = 224, **fields: Any) -> tuple[str, Model]:
    return name, Model(partial(getattr(models, name), num_classes=CLASSES), (3, size, size), **fields)


def mlp() -> Any:
    return nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, CLASSES))


MODELS = dict(
    [
        ("mlp", Model(mlp, (32,), adamw)),
        ("transformer", Model(Transformer, (LENGTH,), adamw)),
        ("llama", Model(Llama, (LENGTH,), adamw)),
        vision("resnet18", optimizer=lambda: paddle.optimizer.Momentum(1e-3)),
        *map(vision, ["mobilenet_v2", "mobilenet_v1", "mobilenet_v3_small", "densenet121"]),
        *map(vision, ["shufflenet_v2_swish", "squeezenet1_1", "vgg11", "alexnet", "googlenet"]),
        # These are so deep that Paddle's own float32 results are further than LIMIT from its float64 ones.
        vision("resnext50_32x4d", 64, dtype="float64"),
        vision("inception_v3", 96, dtype="float64"),
    ]
)


def difference(ours: Arrays, theirs: Arrays) -> float:
    """Gives the largest difference as a part of the largest number."""
    if any(ours[name].shape != array.shape for name, array in theirs.items()):
        sys.exit("the shapes differ")
    largest = max(np.abs(array).max() for array in theirs.values())
    return float(np.max([np.abs(ours[name] - array).max() for name, array in theirs.items()]) / largest)


def compare_inference(model: Model, folder: Path) -> dict[str, float]:
    paddle.disable_static()
    layer, x = model.make(), model.draw(BATCH)["x"]
    layer.to(dtype=model.dtype)
    # With their first statistics, batch norms would let the activations fade away or blow up.
    for norm in layer.sublayers():
        if isinstance(norm, nn.BatchNorm2D | nn.BatchNorm):
            norm._momentum = 0.0
    with paddle.no_grad():
        layer(paddle.to_tensor(x))
        layer.eval()
        expected = paddle.utils.flatten(layer(paddle.to_tensor(x)))
    paddle.jit.save(layer, str(folder / "model"), [paddle.static.InputSpec([None, *model.shape], x.dtype, "x")])
    np.savez(folder / "feed.npz", x=x)
    errors = {}
    for way, flags in WAYS.items():
        tandem("run", folder / "model.json", "--feed", folder / "feed.npz", "--out", folder / "out.npz", *flags)
        theirs = {f"fetch_name_{i}": output.numpy() for i, output in enumerate(expected)}
        errors[way] = difference(dict(np.load(folder / "out.npz")), theirs)
    return errors


def compare_training(model: Model, make_optimizer: Callable[[], Any], folder: Path) -> dict[str, float]:
    """Compares each step's loss, and the weights and running statistics after the last."""
    paddle.enable_static()
    data = model.draw(STEPS * BATCH)
    main, startup, scope = paddle.static.Program(), paddle.static.Program(), paddle.static.Scope()
    with paddle.static.program_guard(main, startup), paddle.static.scope_guard(scope):
        x, y = (paddle.static.data(name, [BATCH, *array.shape[1:]], array.dtype) for name, array in data.items())
        layer = model.make()
        loss = nn.functional.cross_entropy(layer(x), y)
        make_optimizer().minimize(loss)
        paddle._pir_ops.set_persistable_value(loss, "loss")
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        paddle.save(main, str(folder / "step.json"))
        paddle.static.save_vars(executor, str(folder), main, filename="step.pdiparams")
        feeds = ({name: np.split(array, STEPS)[step] for name, array in data.items()} for step in range(STEPS))
        losses = {"loss": np.array([executor.run(main, feed, [loss])[0] for feed in feeds])}
    weights = {weight.name: np.array(scope.find_var(weight.name).get_tensor()) for weight in layer.parameters()}
    np.savez(folder / "data.npz", allow_pickle=False, **data)
    errors = {}
    for way, flags in WAYS.items():
        steps = ["--feed", folder / "data.npz", "--batch", BATCH, "--steps", STEPS]
        results = tandem("run", folder / "step.json", *steps, "--save", folder / "end.safetensors", *flags)
        ends = load_file(folder / "end.safetensors")
        errors[way] = np.max([difference({"loss": np.array(losses_of(results))}, losses), difference(ends, weights)])
    return errors


def main() -> None:
    names = [name for name in MODELS if len(sys.argv) == 1 or any(word in name for word in sys.argv[1:])]
    if not names:
        sys.exit(f"the models are {', '.join(MODELS)}")
    agree = True
    for name in names:
        model = MODELS[name]
        paddle.seed(1)
        with tempfile.TemporaryDirectory() as folder:
            rows = {"inference": compare_inference(model, Path(folder))}
            if model.optimizer:
                rows["training"] = compare_training(model, model.optimizer, Path(folder))
        for kind, errors in rows.items():
            print(f"{name:20}{kind:10}", ", ".join(f"{way}: {error:.1e}" for way, error in errors.items()), flush=True)
            agree = agree and all(error <= LIMIT for error in errors.values())
    if not agree:
        sys.exit(f"Tandem and Paddle differ by more than {LIMIT} of the largest number")


if __name__ == "__main__":
    main()
