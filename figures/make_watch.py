"""The figures of tutorials/10-vanishing-gradients.ipynb, drawn by that notebook's own code, and two of Llamas."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

import torch

import exprgrad as eg

TUTORIAL = Path(__file__).parents[1] / "tutorials" / "10-vanishing-gradients.ipynb"


def llama(layers: int, *, lora: bool) -> Any:
    """The watch of one pass through a narrow Llama with random weights."""
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "vocab_size": 64}
    model: Any = LlamaForCausalLM(LlamaConfig(num_hidden_layers=layers, **sizes))
    if lora:
        model = get_peft_model(model, LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False))
    with eg.watch(model, keep="stats") as watch:
        model(input_ids=(tokens := torch.randint(64, (4, 16))), labels=tokens).loss.backward()
    return watch


def make(folder: Path) -> None:
    names: dict[str, Any] = {}
    with contextlib.redirect_stdout(io.StringIO()):
        for cell in json.loads(TUTORIAL.read_text(encoding="utf-8"))["cells"]:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]), names)
    figures = {
        "histograms": names["one_pass"].plot("histogram"),
        "heatmap": names["cured"].plot("heatmap"),
        "graph": names["one_block"].graph(),
        "blocks": llama(32, lora=False).plot(),
        "branches": llama(1, lora=True).plot(),
    }
    for name, figure in figures.items():
        figure.save(folder / f"watch-{name}.png")

    # For the README: few rows and large type, so that it can be read at half its size.
    model = names["network"](names["sigmoid_block"], depth=6)
    with eg.watch(model, keep="stats") as watch:
        names["loss_of"](model).backward()
    plot = watch.plot(depth=2)
    plot.figure.set_size_inches(4.5, 2.5)
    plot.figure.axes[0].set_ylabel("")
    plot.figure.savefig(folder / "watch.png", dpi=200)


if __name__ == "__main__":
    make(Path(__file__).parent)
