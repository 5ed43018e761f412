"""Times GPT-2 training steps on a GPU in PyTorch, and writes `step_seconds` as `tandem run --json` does."""

import argparse
import json
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.into_heads = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out_of_heads = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.into_heads(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out_of_heads(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    """With random weights, and no import but PyTorch, which may be all that the machine has."""

    def __init__(self, sizes: argparse.Namespace) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(sizes.vocabulary, sizes.width))
        self.positions = nn.Parameter(0.02 * torch.randn(sizes.sequence, sizes.width))
        blocks = (Block(sizes.width, sizes.heads) for _ in range(sizes.layers))
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(sizes.width))

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        logits = self.layers(functional.embedding(tokens, self.words) + self.positions) @ self.words.T
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=("eager", "compile"))
    parser.add_argument("dtype", choices=("float32", "bfloat16"))
    parser.add_argument("results", type=Path)
    parser.add_argument("--device", default="cuda")
    for count in ("steps", "layers", "width", "heads", "vocabulary", "sequence", "batch"):
        parser.add_argument(f"--{count}", type=int, required=True)
    arguments = parser.parse_args()

    with torch.device(arguments.device):
        model = Gpt(arguments)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    forward = torch.compile(model) if arguments.mode == "compile" else model
    seconds = []
    for _ in range(arguments.steps):
        text = torch.randint(arguments.vocabulary, (2, arguments.batch, arguments.sequence))
        # As in Tandem, a step copies its tokens in, and ends when its loss and its updates are there.
        start = time.perf_counter()
        tokens, labels = text.to(arguments.device)
        with torch.autocast(arguments.device, torch.bfloat16, enabled=arguments.dtype == "bfloat16"):
            loss = forward(tokens, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(loss.item())
        seconds.append(time.perf_counter() - start)
    arguments.results.write_text(json.dumps({"step_seconds": seconds}))


if __name__ == "__main__":
    main()
