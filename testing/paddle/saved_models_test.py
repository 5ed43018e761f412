"""Runs and trains what paddle.jit.save writes, and compares the results with those of Paddle's dynamic mode."""

import numpy as np
import paddle
from paddle import nn

import tandem


class Encoder(nn.Layer):
    """Its shapes follow from those of its input."""

    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(20, 16, padding_idx=0), nn.Embedding(32, 16)
        self.transformer = nn.Transformer(16, 2, 1, 1, 32)

    def forward(self, ids):
        length = paddle.shape(ids)[1]
        x = self.tokens(ids) + self.positions(paddle.arange(length))
        padding = ((ids == 0).astype("float32") * -1e4).unsqueeze([1, 2])
        return self.transformer(x, x, padding, paddle.full([length, length], -1e4).triu(1))[:, -1]


def test_one_file_serves_any_batch_and_length(tmp_path):
    paddle.seed(1)
    model = Encoder()
    model.eval()
    paddle.jit.save(model, str(tmp_path / "model"), [paddle.static.InputSpec([None, None], "int64", "ids")])
    for shape in ((4, 7), (3, 1)):
        ids = np.random.default_rng(0).integers(20, size=shape)
        outputs = tandem.run(tmp_path / "model.json", feeds={"ids": ids}, ranks=2, optimize=True).outputs
        np.testing.assert_allclose(outputs[0]["fetch_name_0"], model(paddle.to_tensor(ids)).numpy(), atol=1e-5)


class PartlyTrained(nn.Layer):
    def __init__(self):
        super().__init__()
        self.tokens, self.linear, self.norm = nn.Embedding(4, 3, padding_idx=0), nn.Linear(3, 3), nn.BatchNorm1D(3)
        self.linear.bias.stop_gradient = True
        self.register_buffer("offset", paddle.ones([3]))

    def forward(self, ids):
        x = self.norm(self.linear(self.tokens(ids) + self.offset))
        return (x.sin() * x.detach()).mean()


def test_training_leaves_alone_what_paddle_does(tmp_path):
    paddle.seed(1)
    model, ids = PartlyTrained(), np.array([0, 1, 3, 0, 1])
    model.eval()
    paddle.jit.save(model, str(tmp_path / "model"), [paddle.static.InputSpec([5], "int64", "ids")])
    result = tandem.run(tmp_path / "model.json", feeds={"ids": ids}, train="fetch_name_0", optimizer="sgd:lr=0.5")
    model(paddle.to_tensor(ids)).backward()
    paddle.optimizer.SGD(0.5, model.parameters()).step()
    for tensor in model.state_dict().values():
        np.testing.assert_allclose(result.variables[tensor.name], tensor.numpy(), atol=1e-6, err_msg=tensor.name)
