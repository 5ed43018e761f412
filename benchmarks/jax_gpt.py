"""GPT-2 training in JAX: one compiled step with donated buffers, and a host device for each rank."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from gpt_job import GptJob, layer_count

Weights = dict[str, Any]


def loss_of(weights: Weights, tokens: jax.Array, labels: jax.Array, heads: int) -> jax.Array:
    def norm(name: str, x: jax.Array) -> jax.Array:
        deviation = x - x.mean(-1, keepdims=True)
        unit = deviation * jax.lax.rsqrt(jnp.square(deviation).mean(-1, keepdims=True) + 1e-5)
        return unit * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(name: str, x: jax.Array) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: tokens.shape[1]]
    for layer in range(layer_count(weights)):
        qkv = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        q, k, v = (part.reshape(*tokens.shape, heads, -1) for part in jnp.split(qkv, 3, axis=2))
        x += linear(f"h.{layer}.attn.c_proj", jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        x += linear(f"h.{layer}.mlp.c_proj", jax.nn.gelu(linear(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x))))
    logits = norm("ln_f", x) @ weights["wte.weight"].T
    return jnp.mean(jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[..., None], -1)[..., 0])


def train_step(heads: int, state: tuple[Any, ...], tokens: jax.Array, labels: jax.Array) -> tuple[Any, jax.Array]:
    """AdamW with PyTorch's defaults."""
    weights, means, squares, count = state
    loss, gradients = jax.value_and_grad(loss_of)(weights, tokens, labels, heads)
    count += 1
    means = {name: 0.9 * means[name] + 0.1 * g for name, g in gradients.items()}
    squares = {name: 0.999 * squares[name] + 0.001 * g * g for name, g in gradients.items()}
    rate, correction = 1e-3 / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)
    weights = {
        name: w * (1 - 1e-5) - rate * means[name] / (jnp.sqrt(squares[name]) * correction + 1e-8)
        for name, w in weights.items()
    }
    return (weights, means, squares, count), loss


def main() -> None:
    job = GptJob.from_command_line()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", job.ranks)
    mesh = jax.sharding.Mesh(jax.devices(), ["dp"])
    whole, split = jax.NamedSharding(mesh, jax.P()), jax.NamedSharding(mesh, jax.P("dp"))
    weights = job.weights()
    means, squares = ({name: 0 * w for name, w in weights.items()} for _ in range(2))
    state = jax.device_put((weights, means, squares, jnp.float32(0)), whole)
    del weights, means, squares
    tokens, labels = jax.device_put(job.batch(), split)
    compiled = jax.jit(partial(train_step, job.heads), donate_argnums=0, out_shardings=whole)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, tokens, labels))
        return float(loss)

    job.train(step)


if __name__ == "__main__":
    main()
