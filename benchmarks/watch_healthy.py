"""Models that learn a small task well, for benchmarks/watch_diagnosis.py. None of their steps deserves a finding."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

VOCABULARY = 64
TINY = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "vocab_size": VOCABULARY}


class Run(NamedTuple):
    model: nn.Module
    loss: Callable[[int], Tensor]  # on a fresh batch, given the step
    optimizer: torch.optim.Optimizer
    steps: int = 80


def adamw(model: nn.Module, loss: Callable[[int], Tensor], rate: float = 1e-3, steps: int = 80) -> Run:
    return Run(model.train(), loss, torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], rate), steps)


def tokens(size: int = 16, length: int = 12) -> tuple[Tensor, Tensor]:
    """The label tells from which half of the vocabulary most tokens come."""
    labels = torch.randint(2, (size,))
    upper = (torch.rand(size, length) < 0.85) == labels[:, None].bool()
    return torch.randint(4, VOCABULARY // 2, (size, length)) + (VOCABULARY // 2 - 4) * upper, labels


def counting(size: int = 8, length: int = 12) -> Tensor:
    return 4 + (torch.randint(VOCABULARY, (size, 1)) + torch.arange(length)) % (VOCABULARY - 4)


def stripes(size: int = 16, side: int = 16) -> tuple[Tensor, Tensor]:
    """Noisy stripes that run across, or down."""
    labels = torch.randint(2, (size,))
    wave = (torch.arange(side) * 24 / side + 6 * torch.rand(size, 1, 1, 1)).sin().expand(size, 3, side, side)
    return torch.where(labels.view(-1, 1, 1, 1) == 1, wave, wave.mT) + 0.3 * torch.randn(size, 3, side, side), labels


def points(size: int = 64) -> tuple[Tensor, Tensor]:
    x = torch.randn(size, 16)
    return x, (x[:, 0] + x[:, 1] * x[:, 2] > 0).long()


def signal(size: int = 16, length: int = 40) -> tuple[Tensor, Tensor]:
    labels = torch.randint(2, (size,))
    return torch.randn(size, length, 4) + labels.view(-1, 1, 1) - 0.5, labels


def classifying(model: nn.Module, batch: Callable[[], tuple[Tensor, Tensor]]) -> Callable[[int], Tensor]:
    def loss(step: int) -> Tensor:
        x, labels = batch()
        output = model(x)
        return F.cross_entropy(getattr(output, "logits", output), labels)

    return loss


def classifier(model: nn.Module, batch: Callable[[], tuple[Tensor, Tensor]], **options: Any) -> Run:
    return adamw(model, classifying(model, batch), **options)


def language_model(model: nn.Module, **options: Any) -> Run:
    return adamw(model, lambda step: model(input_ids=(ids := counting()), labels=ids).loss, **options)


def fresh(family: str, task: str, **sizes: Any) -> nn.Module:
    import transformers

    transformers.logging.set_verbosity_error()
    config = transformers.AutoConfig.for_model(family, **sizes)
    return getattr(transformers, f"AutoModelFor{task}").from_config(config)


def pretrained(name: str, task: str, **options: Any) -> nn.Module:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, f"AutoModelFor{task}").from_pretrained(name, **options).float()


def bert(layers: int = 4) -> Run:
    return classifier(fresh("bert", "SequenceClassification", num_hidden_layers=layers, **TINY), tokens, rate=5e-4)


def llama(layers: int = 4) -> nn.Module:
    return fresh("llama", "CausalLM", num_hidden_layers=layers, num_key_value_heads=2, use_cache=False, **TINY)


def with_lora(model: nn.Module, targets: list[str], **options: Any) -> nn.Module:
    from peft import LoraConfig, get_peft_model

    return get_peft_model(model, LoraConfig(r=8, lora_alpha=32, target_modules=targets, **options))


def seq2seq(family: str, **sizes: Any) -> Run:
    model = fresh(family, "Seq2SeqLM", vocab_size=VOCABULARY, d_model=64, decoder_start_token_id=0, **sizes)
    return adamw(model, lambda step: model(input_ids=(ids := counting()), labels=ids).loss, 2e-3)


def vision(family: str, side: int = 16, **sizes: Any) -> Run:
    model = fresh(family, "ImageClassification", num_labels=2, image_size=side, **sizes)
    return classifier(model, lambda: stripes(side=side))


def mlp(depth: int = 3, activation: type[nn.Module] = nn.ReLU, width: int = 64) -> nn.Sequential:
    hidden = [layer for at in range(depth) for layer in (nn.Linear(width if at else 16, width), activation())]
    return nn.Sequential(*hidden, nn.Linear(width, 2))


def cnn() -> nn.Sequential:
    stages = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((3, 16), (16, 32))]
    return nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 2))


class Recurrent(nn.Module):
    def __init__(self, rnn: nn.RNNBase) -> None:
        super().__init__()
        self.rnn, self.head = rnn, nn.Linear(rnn.hidden_size * (1 + rnn.bidirectional), 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.rnn(x)[0][:, -1])


class Unrolled(nn.Module):
    def __init__(self, cell: nn.RNNCellBase) -> None:
        super().__init__()
        self.embed, self.cell, self.head = nn.Linear(4, 4), cell, nn.Linear(cell.hidden_size, 2)

    def forward(self, x: Tensor) -> Tensor:
        state = None
        for step in self.embed(x).unbind(1):
            state = self.cell(step, state)
        return self.head(state)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, 32), nn.Linear(32, 2)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 128, batch_first=True), 4)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.encoder(self.embed(ids)).mean(1))


class UNet(nn.Module):
    """Its last layer starts at zero, as a diffusion model's does."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs), nn.SiLU())

        self.down = nn.ModuleList([block(3, 8), block(8, 16), block(16, 16)])
        self.up, self.out = nn.ModuleList([block(32, 8), block(16, 8)]), nn.Conv2d(8, 3, 1)
        nn.init.zeros_(self.out.weight)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(F.avg_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up in self.up:
            x = up(torch.cat([F.interpolate(x, scale_factor=2), skips.pop()], 1))
        return self.out(x)


def denoiser() -> Run:
    model = UNet()
    return adamw(model, lambda step: F.mse_loss(model((x := stripes(8)[0]) + 0.3 * torch.randn_like(x)), x), 1e-2)


def reviews(size: int = 8) -> tuple[list[str], Tensor]:
    things = ["film", "soup", "lecture", "hotel", "concert", "novel", "journey", "garden"]
    words = [["dull", "awful", "a waste of time", "disappointing"], ["superb", "a joy", "lovely", "well worth it"]]
    labels = torch.randint(2, (size,))
    return [f"The {random.choice(things)} was {random.choice(words[label])}." for label in labels], labels


def fine_tuned_on_text(name: str, task: str, rate: float, lora: list[str] | None = None) -> Run:
    from transformers import AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), pretrained(name, task)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = with_lora(model, lora, fan_in_fan_out=True) if lora else model

    def loss(step: int) -> Tensor:
        texts, labels = reviews()
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        if task == "CausalLM":
            labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        elif task == "Seq2SeqLM":
            labels = tokenizer([("no", "yes")[label] for label in labels], padding=True, return_tensors="pt").input_ids
        return model(**batch, labels=labels).loss

    return adamw(model, loss, rate, steps=30)


def fine_tuned_on_images(name: str, rate: float, side: int) -> Run:
    model = pretrained(name, "ImageClassification", num_labels=2, ignore_mismatched_sizes=True)
    return classifier(model, lambda: stripes(8, side), rate=rate, steps=30)


_T5 = {"d_kv": 16, "d_ff": 128, "num_layers": 3, "num_heads": 4}
_BART = {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 3, "attention_heads": 4, "ffn_dim": 128}.items()
}
FRESH: dict[str, Callable[[], Run]] = {
    "MLP": lambda: classifier(mlp(), points, rate=1e-2),
    "CNN": lambda: classifier(cnn(), stripes),
    "U-Net": denoiser,
    "RNN": lambda: classifier(Recurrent(nn.RNN(4, 32, batch_first=True)), signal, rate=5e-3),
    "LSTM": lambda: classifier(Recurrent(nn.LSTM(4, 32, 2, batch_first=True)), signal, rate=5e-3),
    "two-way GRU": lambda: classifier(
        Recurrent(nn.GRU(4, 32, batch_first=True, bidirectional=True)), signal, rate=5e-3
    ),
    "unrolled GRUCell": lambda: classifier(Unrolled(nn.GRUCell(4, 32)), signal, rate=5e-3),
    "nn.TransformerEncoder": lambda: classifier(Encoder(), tokens),
    "BERT": bert,
    "GPT-2": lambda: language_model(
        fresh("gpt2", "CausalLM", n_layer=4, n_embd=64, n_head=4, vocab_size=VOCABULARY), rate=2e-3
    ),
    "Llama, 32 layers": lambda: language_model(llama(32), steps=40),
    "Llama with LoRA": lambda: language_model(with_lora(llama(2), ["q_proj", "v_proj"]), rate=1e-2),
    "Mixtral": lambda: language_model(
        fresh("mixtral", "CausalLM", num_hidden_layers=2, num_key_value_heads=2, num_local_experts=4, **TINY)
    ),
    "T5": lambda: seq2seq("t5", **_T5),
    "BART": lambda: seq2seq("bart", **_BART),
    "ViT": lambda: vision("vit", patch_size=4, num_hidden_layers=4, **TINY),
    "Swin": lambda: vision("swin", patch_size=2, embed_dim=16, depths=[2, 2], num_heads=[2, 2], window_size=4),
    "ConvNeXt": lambda: vision("convnext", patch_size=2, num_stages=2, hidden_sizes=[16, 32], depths=[2, 2]),
    "ResNet": lambda: vision("resnet", embedding_size=16, hidden_sizes=[32, 64], depths=[2, 2]),
    "MobileNetV2": lambda: vision("mobilenet_v2", side=32, depth_multiplier=0.35),
}
PRETRAINED: dict[str, Callable[[], Run]] = {
    "MiniLM": lambda: fine_tuned_on_text("sentence-transformers/all-MiniLM-L6-v2", "SequenceClassification", 2e-4),
    "DistilBERT": lambda: fine_tuned_on_text("distilbert/distilbert-base-uncased", "SequenceClassification", 5e-5),
    "DistilGPT-2 with LoRA": lambda: fine_tuned_on_text("distilbert/distilgpt2", "CausalLM", 2e-3, ["c_attn"]),
    "T5-small": lambda: fine_tuned_on_text("google-t5/t5-small", "Seq2SeqLM", 3e-4),
    "ResNet-50": lambda: fine_tuned_on_images("microsoft/resnet-50", 2e-3, side=64),
    "DINOv2-small": lambda: fine_tuned_on_images("facebook/dinov2-small", 1e-5, side=56),
}
