"""The cost of a watched training step, as a ratio to a plain one, beside bare hooks and torchlens.

    python benchmarks/watch.py [--device cuda] [--models cnn mlp gpt2] [--rounds 15]

With a GPU the default models also include GPT-2 124M and ResNet-50 in bfloat16, and peak memory is compared.
torchlens is measured if it is installed.
"""

import argparse
import platform
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import exprgrad as eg

FIRST_STEPS = 5  # are not timed: a watch takes its closer look then, once
STEPS = 10  # in one timing: a whole cycle of the passes that count dead units and those that do not


class Case(NamedTuple):
    model: nn.Module
    inputs: Tensor
    loss: Callable[[Any], Tensor]
    bfloat16: bool = False
    optimizer: torch.optim.Optimizer | None = None


def classifier(model: nn.Module, inputs: Tensor, device: str, bfloat16: bool = False) -> Case:
    labels = torch.randint(10, (len(inputs),), device=device)

    def loss(output: Any) -> Tensor:
        return F.cross_entropy(getattr(output, "logits", output), labels)

    return Case(model.to(device), inputs.to(device), loss, bfloat16)


def cnn(device: str) -> Case:
    stages = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((3, 16), (16, 32))]
    head = nn.Flatten(), nn.Linear(32 * 8 * 8, 64), nn.ReLU(), nn.Linear(64, 10)
    return classifier(nn.Sequential(*stages[0], *stages[1], *head), torch.randn(32, 3, 32, 32), device)


def mlp(device: str, width: int = 128) -> Case:
    layers = [layer for _ in range(50) for layer in (nn.Linear(width, width), nn.ReLU())]
    for linear in layers[::2]:
        nn.init.kaiming_normal_(linear.weight)
    return classifier(nn.Sequential(*layers), torch.randn(64, width), device)


def language_model(device: str, shape: tuple[int, int], bfloat16: bool, **sizes: int) -> Case:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(use_cache=False, bos_token_id=0, eos_token_id=0, **sizes)
    tokens = torch.randint(config.vocab_size, shape, device=device)

    def loss(output: Any) -> Tensor:
        return F.cross_entropy(getattr(output, "logits", output).flatten(0, 1), tokens.roll(-1, 1).flatten())

    return Case(GPT2LMHeadModel(config).to(device), tokens, loss, bfloat16)


def resnet50(device: str) -> Case:
    from transformers import ResNetConfig, ResNetForImageClassification

    model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    return classifier(model, torch.randn(128, 3, 224, 224), device, bfloat16=True)


MODELS: dict[str, Callable[[str], Case]] = {
    "cnn": cnn,
    "mlp": mlp,
    "mlp-narrow": lambda device: mlp(device, width=32),
    "gpt2": lambda device: language_model(device, (8, 64), False, n_layer=2, n_embd=128, n_head=4, vocab_size=1000),
    "gpt2-124m": lambda device: language_model(device, (8, 1024), True),
    "resnet50": resnet50,
}
Step = Callable[[], None]


def leaves(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if not list(module.children())]


def plain_step(case: Case) -> Step:
    """An optimizer's time would flatter every ratio, so one steps only where it is watched."""

    def step() -> None:
        case.model.zero_grad()
        with torch.autocast(case.inputs.device.type, torch.bfloat16, enabled=case.bfloat16):
            loss = case.loss(case.model(case.inputs))
        loss.backward()
        if case.optimizer is not None:
            case.optimizer.step()

    return step


@contextmanager
def plain(case: Case) -> Iterator[Step]:
    yield plain_step(case)


@contextmanager
def bare_hooks(case: Case) -> Iterator[Step]:
    """The least that one could write: the norm of the gradient at each leaf's output."""
    norms = {}

    def hook(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.requires_grad:
            output.register_hook(lambda gradient: norms.update({module: gradient.norm()}))

    handles = [module.register_forward_hook(hook) for module in leaves(case.model)]
    yield plain_step(case)
    for handle in handles:
        handle.remove()


def watched(only_leaves: bool = False, **options: Any) -> Callable[[Case], AbstractContextManager[Step]]:
    @contextmanager
    def method(case: Case) -> Iterator[Step]:
        with eg.watch(case.model, leaves(case.model) if only_leaves else None, optimizer=case.optimizer, **options):
            yield plain_step(case)

    return method


@contextmanager
def torchlens(case: Case) -> Iterator[Step]:
    import torchlens as tl

    def step() -> None:
        case.model.zero_grad()
        log = tl.trace(
            case.model, case.inputs, capture=tl.options.CaptureOptions(save_grads="all", backward_ready=True)
        )
        log.log_backward(case.loss(log[log.output_layers[0]].out))
        log.cleanup()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield step


METHODS = {
    "bare hooks": bare_hooks,
    "default": watched(),  # which keeps tensors
    "default, AdamW": watched(),
    "stats": watched(keep="stats"),
    "stats, SGD": watched(keep="stats"),
    "stats, AdamW": watched(keep="stats"),
    "stats, AdamW, stop_on_nan": watched(keep="stats", stop_on_nan=True),
    "stats, leaves": watched(only_leaves=True, keep="stats"),
    "stats, with outputs": watched(keep="stats", record=["output", "output_grad"]),
    "stats, every=10": watched(keep="stats", every=10),
    "stats, all four": watched(keep="stats", record=["output", "output_grad", "input_grad", "param_grad"]),
}


def with_optimizer(case: Case, label: str) -> Case:
    """The one that the label names steps in both the plain and the watched run, at a rate that changes little."""
    kind = next((kind for kind in (torch.optim.SGD, torch.optim.AdamW) if kind.__name__ in label), None)
    return case._replace(optimizer=kind and kind(case.model.parameters(), lr=1e-6))


def measure(method: Callable[[Case], Any], case: Case, steps: int = STEPS) -> tuple[float, int]:
    """Seconds for one step, and the peak of device memory in bytes."""
    on_gpu = case.inputs.is_cuda
    clock = time.perf_counter if on_gpu else time.process_time
    with method(case) as step:
        for _ in range(FIRST_STEPS):
            step()
        if on_gpu:
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        start = clock()
        for _ in range(steps):
            step()
        if on_gpu:
            torch.cuda.synchronize()
        return (clock() - start) / steps, torch.cuda.max_memory_allocated() if on_gpu else 0


def compare(method: Callable[[Case], Any], case: Case, rounds: int, steps: int = STEPS) -> str:
    """The median ratio over rounds that each time a plain run and then the method, with its quartiles."""
    ratios = []
    for _ in range(rounds):
        (base, base_memory), (seconds, memory) = measure(plain, case, steps), measure(method, case, steps)
        ratios.append(seconds / base)
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
    extra = f"   memory {memory / base_memory:.3f}×" if base_memory else ""
    return f"{middle:6.2f}×  ({low:.2f} to {high:.2f}){extra}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--methods", nargs="+", choices=[*METHODS, "torchlens"], default=[*METHODS, "torchlens"])
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    on_gpu = options.device.startswith("cuda")
    names = options.models or list(MODELS)[: None if on_gpu else 4]
    rounds = max(options.rounds, 2)
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, {torch.cuda.get_device_name() if on_gpu else platform.machine()}")

    def build(name: str) -> Case:
        torch.manual_seed(0)
        return MODELS[name](options.device)

    for name in names:
        case = build(name)
        print(f"\n{name}: a plain step takes {min(measure(plain, case)[0] for _ in range(3)) * 1000:.1f} ms")
        for label in (label for label in METHODS if label in options.methods):
            print(f"  {label:28}{compare(METHODS[label], with_optimizer(case, label), rounds)}", flush=True)
    if "torchlens" not in options.methods:
        return
    if find_spec("torchlens") is None:
        print("\ntorchlens is not installed, so it was not measured.")
        return
    # torchlens wraps torch's functions for good, which slows plain steps too: time those first.
    small = [name for name in names if name not in ("gpt2-124m", "resnet50")]
    bases = {name: statistics.median(measure(plain, build(name))[0] for _ in range(5)) for name in small}
    print("\ntorchlens:")
    for name in small:
        seconds = statistics.median(measure(torchlens, build(name), steps=2)[0] for _ in range(3))
        print(f"  {name:26}{seconds / bases[name]:6.2f}×", flush=True)


if __name__ == "__main__":
    main()
