"""GPT-2 training on PaddlePaddle's static executor, in one process."""

import paddle
import paddle.nn.functional as F
from gpt_job import GptJob, layer_count
from paddle import Tensor


def loss_of(weights: dict[str, Tensor], tokens: Tensor, labels: Tensor, heads: int) -> Tensor:
    def norm(name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def linear(name: str, x: Tensor) -> Tensor:
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    rows, length = tokens.shape
    # It has no fused attention on the CPU.
    mask = paddle.triu(paddle.full([length, length], -1e30), 1)
    x = F.embedding(tokens, weights["wte.weight"]) + weights["wpe.weight"][:length]
    for layer in range(layer_count(weights)):
        qkv = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        q, k, v = (part.reshape([rows, length, heads, -1]).transpose([0, 2, 1, 3]) for part in paddle.split(qkv, 3, 2))
        attended = F.softmax(paddle.matmul(q * q.shape[3] ** -0.5, k, transpose_y=True) + mask) @ v
        x = x + linear(f"h.{layer}.attn.c_proj", attended.transpose([0, 2, 1, 3]).flatten(2))
        hidden = linear(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x))
        x = x + linear(f"h.{layer}.mlp.c_proj", F.gelu(hidden, approximate=True))
    logits = paddle.matmul(norm("ln_f", x), weights["wte.weight"], transpose_y=True)
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def main() -> None:
    job = GptJob.from_command_line()
    paddle.enable_static()
    paddle.base.core.set_num_threads(job.threads)
    feed = dict(zip(("tokens", "labels"), job.batch(), strict=True))
    tokens, labels = (paddle.static.data(name, rows.shape, "int64") for name, rows in feed.items())
    weights = {
        name: paddle.create_parameter(w.shape, "float32", default_initializer=paddle.nn.initializer.Assign(w))
        for name, w in job.weights().items()
    }
    loss = loss_of(weights, tokens, labels, job.heads)
    paddle.optimizer.AdamW(learning_rate=1e-3, weight_decay=0.01).minimize(loss)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    job.train(lambda: float(executor.run(feed=feed, fetch_list=[loss])[0]))


if __name__ == "__main__":
    main()
