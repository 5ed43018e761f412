"""Tiny, randomly initialised models of eleven architectures. Each function gives a model and its inputs."""

import torch
import torch.nn.functional as F
import transformers
from torch import nn

ROWS, LENGTH, VOCABULARY = 4, 8, 64
ENCODER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False}
DECODER = ENCODER | TOKENS | {"num_key_value_heads": 2, "max_position_embeddings": 32}


def tokens():
    return torch.randint(VOCABULARY, (ROWS, LENGTH))


def language_model(kind, **settings):
    config = transformers.AutoConfig.for_model(kind, **settings)
    return transformers.AutoModelForCausalLM.from_config(config), {"input_ids": tokens(), "labels": tokens()}


def llama():
    return language_model("llama", **DECODER)


def qwen3():
    return language_model("qwen3", head_dim=8, tie_word_embeddings=True, **DECODER)


def gemma3():
    return language_model("gemma3_text", head_dim=8, sliding_window=4, **DECODER)


def mixtral():
    # The default loops over the experts that were chosen, so its shapes depend on the data.
    return language_model("mixtral", num_local_experts=4, experts_implementation="batched_mm", **DECODER)


def gpt2():
    no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    return language_model("gpt2", n_embd=32, n_layer=2, n_head=4, n_positions=32, **no_dropout, **TOKENS)


def mamba():
    return language_model("mamba", hidden_size=16, state_size=4, num_hidden_layers=1, **TOKENS)


def bert():
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(max_position_embeddings=32, **no_dropout, **ENCODER, **TOKENS)
    mask = (torch.arange(LENGTH) < torch.tensor([[8], [5], [8], [7]])).long()
    labels = tokens().where(torch.rand(ROWS, LENGTH) < 0.5, -100)
    return transformers.BertForMaskedLM(config), {
        "input_ids": tokens() * mask,
        "attention_mask": mask,
        "labels": labels,
    }


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    config = transformers.T5Config(dropout_rate=0.0, decoder_start_token_id=0, **sizes, **TOKENS)
    return transformers.T5ForConditionalGeneration(config), {"input_ids": tokens(), "labels": tokens()}


def vit():
    config = transformers.ViTConfig(image_size=16, patch_size=4, num_labels=5, **ENCODER)
    inputs = {"pixel_values": torch.randn(ROWS, 3, 16, 16), "labels": torch.randint(5, (ROWS,))}
    return transformers.ViTForImageClassification(config), inputs


def whisper():
    sizes = {"layers": 1, "attention_heads": 4, "ffn_dim": 64}
    sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    sizes |= {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 8, "max_target_positions": 16}
    config = transformers.WhisperConfig(decoder_start_token_id=1, begin_suppress_tokens=None, **sizes, **TOKENS)
    inputs = {"input_features": torch.randn(ROWS, 8, 16), "labels": tokens()}
    return transformers.WhisperForConditionalGeneration(config), inputs


class ResidualBlock(nn.Module):
    def __init__(self, channels_in, channels):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(4, count), nn.SiLU(), nn.Conv2d(count, channels, 3, padding=1))
            for count in (channels_in, channels)
        )
        self.time = nn.Linear(16, channels)
        self.shortcut = nn.Conv2d(channels_in, channels, 1)

    def forward(self, image, time):
        return self.shortcut(image) + self.second(self.first(image) + self.time(time)[..., None, None])


class DiffusionUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Sequential(nn.Linear(16, 16), nn.SiLU())
        self.stem, self.head = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 3, 3, padding=1)
        self.shrink = nn.Conv2d(8, 16, 3, stride=2, padding=1)
        self.down, self.middle, self.up = ResidualBlock(8, 8), ResidualBlock(16, 16), ResidualBlock(24, 8)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, image, step, noise):
        angles = torch.outer(step.float(), torch.exp(-0.9 * torch.arange(8)))
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        skip = self.down(self.stem(image), time)
        coarse = self.middle(self.shrink(skip), time)
        pixels = coarse.flatten(2).mT
        coarse = coarse + self.attention(pixels, pixels, pixels, need_weights=False)[0].mT.reshape(coarse.shape)
        fine = self.up(torch.cat([F.interpolate(coarse, scale_factor=2), skip], 1), time)
        return {"loss": F.mse_loss(self.head(fine), noise)}


def unet():
    image, noise = torch.randn(2, ROWS, 3, 8, 8)
    return DiffusionUNet(), {"image": image, "step": torch.randint(100, (ROWS,)), "noise": noise}


ALL = [llama, qwen3, gemma3, gpt2, mixtral, bert, t5, vit, whisper, mamba, unet]
