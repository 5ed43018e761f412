"""Small language models in Paddle, written as its users write them."""

from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.incubate.nn.functional import swiglu

VOCABULARY, LENGTH, WIDTH, HEADS = 100, 16, 64, 4


class Transformer(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0, "gelu", normalize_before=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids: Any) -> Any:
        causal_mask = paddle.full([LENGTH, LENGTH], -1e9).triu(1)
        return self.head(self.encoder(self.tokens(ids) + self.positions(paddle.arange(LENGTH)), causal_mask))


class RmsNorm(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.gain = self.create_parameter([WIDTH], default_initializer=nn.initializer.Constant(1))

    def forward(self, x: Any) -> Any:
        return paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * x * self.gain


def rotated(x: Any) -> Any:
    half = x.shape[-1] // 2
    frequencies = paddle.exp(paddle.arange(half, dtype="float32") * (-9.21 / half))
    angles = paddle.outer(paddle.arange(LENGTH, dtype="float32"), frequencies).tile([1, 2]).unsqueeze(1)
    return x * angles.cos() + paddle.concat([-x[..., half:], x[..., :half]], -1) * angles.sin()


class LlamaBlock(nn.Layer):
    """Two heads share each key and value."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = RmsNorm(), RmsNorm()
        self.qkv, self.mix = nn.Linear(WIDTH, 2 * WIDTH, bias_attr=False), nn.Linear(WIDTH, WIDTH, bias_attr=False)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH, bias_attr=False), nn.Linear(2 * WIDTH, WIDTH, bias_attr=False)

    def forward(self, x: Any) -> Any:
        heads = self.qkv(self.attention_norm(x)).reshape([0, 0, 2 * HEADS, WIDTH // HEADS])
        q, k, v = heads.split([HEADS, HEADS // 2, HEADS // 2], 2)
        k, v = rotated(k).repeat_interleave(2, 2), v.repeat_interleave(2, 2)
        x = x + self.mix(F.scaled_dot_product_attention(rotated(q), k, v, is_causal=True).flatten(2))
        return x + self.down(swiglu(self.up(self.mlp_norm(x))))


class Llama(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(LlamaBlock(), LlamaBlock(), RmsNorm())

    def forward(self, ids: Any) -> Any:
        return paddle.matmul(self.blocks(self.tokens(ids)), self.tokens.weight, transpose_y=True)
