"""Tiny Hugging Face models with random weights, each with a batch to train on."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn

ROWS, LENGTH, VOCABULARY = 4, 8, 64
Batch = dict[str, torch.Tensor]

WIDTHS: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TOKENS: dict[str, Any] = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False}
DECODER = {**WIDTHS, **TOKENS, "num_key_value_heads": 2, "max_position_embeddings": 32, "pad_token_id": None}


class WithLoss(nn.Module):
    """Takes the batch by position, as the exporter gives it, and returns the loss alone."""

    def __init__(self, inner: nn.Module, batch: Batch) -> None:
        super().__init__()
        self.inner = inner
        self.names = list(batch)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.inner(**dict(zip(self.names, inputs, strict=True))).loss


def text() -> Batch:
    return {name: torch.randint(VOCABULARY, (ROWS, LENGTH)) for name in ("input_ids", "labels")}


def padded_text() -> Batch:
    batch = text()
    batch["attention_mask"] = torch.ones_like(batch["input_ids"])
    batch["attention_mask"][1, 5:] = batch["input_ids"][1, 5:] = 0
    batch["labels"][:, ::2] = batch["labels"][0, 1] = -100
    return batch


def images() -> Batch:
    return {"pixel_values": torch.randn(ROWS, 3, 16, 16), "labels": torch.randint(5, (ROWS,))}


def gpt2() -> nn.Module:
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0)
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=4, n_positions=32, **rates, **TOKENS)
    return transformers.GPT2LMHeadModel(config)


def bert() -> nn.Module:
    rates = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), 0)
    config = transformers.BertConfig(vocab_size=VOCABULARY, max_position_embeddings=32, **rates, **WIDTHS)
    return transformers.BertForMaskedLM(config)


def llama() -> nn.Module:
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**DECODER))


def qwen3() -> nn.Module:
    return transformers.Qwen3ForCausalLM(transformers.Qwen3Config(head_dim=8, tie_word_embeddings=True, **DECODER))


def gemma3() -> nn.Module:
    return transformers.Gemma3ForCausalLM(transformers.Gemma3TextConfig(head_dim=8, sliding_window=4, **DECODER))


def vit() -> nn.Module:
    config = transformers.ViTConfig(image_size=16, patch_size=4, num_labels=5, **WIDTHS)
    return transformers.ViTForImageClassification(config)


MODELS: list[tuple[Callable[[], nn.Module], Callable[[], Batch]]] = [
    (llama, text),
    (qwen3, text),
    (gemma3, text),
    (bert, padded_text),
    (gpt2, text),
    (vit, images),
]
