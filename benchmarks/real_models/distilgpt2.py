"""Checks fuse_all_reduce on the pretrained distilgpt2, and compares three AdamW steps with those of transformers."""

import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from tandem_cli import losses_of, print_losses, require_same_losses, tandem
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
BATCH = 4
SEQUENCE = 128
STEPS = 3


def write_feed(path: Path) -> None:
    """Tokenises the section of Python's own manual on objects, values and types."""
    length = BATCH * (SEQUENCE + 1)
    ids = AutoTokenizer.from_pretrained(MODEL)(" ".join(topics["objects"].split()), truncation=True, max_length=length)
    rows = np.array(ids.input_ids, dtype=np.int64).reshape(BATCH, SEQUENCE + 1)
    np.savez(path, tokens=rows[:, :-1], labels=rows[:, 1:])


def train_with_transformers(feed: Path, loss_type: torch.dtype) -> list[float]:
    # Evaluation mode turns dropout off.
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    tokens, labels = (torch.from_numpy(np.load(feed)[name]) for name in ("tokens", "labels"))
    losses = []
    for _ in range(STEPS):
        loss = F.cross_entropy(model(tokens).logits.flatten(0, 1).to(loss_type), labels.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> None:
    checkpoint = hf_hub_download(MODEL, "model.safetensors")
    with tempfile.TemporaryDirectory() as folder:
        feed = Path(folder) / "tokens.npz"
        write_feed(feed)
        job = ["gpt:size=distilgpt2", "--load", checkpoint, "--feed", feed, "--ranks", 2, "--pass", "fuse_all_reduce"]
        verdict = tandem("check", *job)["verdict"]
        print(f"tandem check: {verdict}")
        ours = losses_of(tandem("run", *job, "--steps", STEPS))
        # PyTorch's float32 cross-entropy is slightly low on so large a vocabulary: by the third step its training is
        # 7e-4 away from its own in float64, and with only the loss in float64, 3e-6. So the second is the reference.
        print_losses(ours, train_with_transformers(feed, torch.float32), "transformers with a float32 loss")
        require_same_losses(ours, train_with_transformers(feed, torch.float64), "transformers with a float64 loss")


if __name__ == "__main__":
    main()
