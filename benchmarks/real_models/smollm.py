"""Loads SmolLM2 from its folder with no option, compares its logits with transformers', and checks -O on it."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import snapshot_download
from tandem_cli import tandem
from transformers import AutoModelForCausalLM

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# As a part of the largest logit.
LIMIT = 1e-4


def main() -> None:
    checkpoint = snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors"])
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32).eval()
    tokens = torch.randint(model.config.vocab_size, (2, 32), generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        theirs = model(tokens).logits.numpy()
    del model
    with tempfile.TemporaryDirectory() as folder:
        feed, out = Path(folder) / "feed.npz", Path(folder) / "out.npz"
        np.savez(feed, tokens=tokens.numpy(), labels=tokens.numpy())
        tandem("run", "llama:train=false", "--load", checkpoint, "--feed", feed, "--out", out)
        error = np.abs(np.load(out)["logits"] - theirs).max() / np.abs(theirs).max()
    print(f"the logits differ by {error:.1e} of the largest")
    if not error <= LIMIT:
        sys.exit("the logits of Tandem and transformers differ")
    result = tandem("check", "llama", "--load", checkpoint, "--ranks", 2, "-O")
    print(f"tandem check -O: {result['verdict']}: {result['message']}")


if __name__ == "__main__":
    main()
