"""Runs with one fault planted in each, and the words that name it at its place. For benchmarks/watch_diagnosis.py."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks import watch_healthy as healthy
from benchmarks.watch_healthy import Run, classifier, classifying, mlp, points, signal, stripes

WHEN = 40  # the step of a fault that comes late
_MADE = "(the first NaN of the forward pass is in the output of )?"  # as it is put on a GPU


class Fault(NamedTuple):
    run: Callable[[], Run]
    expected: str  # a regular expression
    options: tuple[tuple[str, Any], ...] = ()  # for watch()
    as_note: bool = False  # where a healthy model may look the same, the diagnosis only remarks on it


class Apply(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def briefly(run: Run, steps: int = 5) -> Run:
    return run._replace(steps=steps)


def sgd(model: nn.Module, loss: Callable[[int], Tensor], rate: float, steps: int) -> Run:
    return Run(model, loss, torch.optim.SGD(model.parameters(), rate), steps)


def scaled_weights(gain: float) -> Run:
    model = mlp(10)
    with torch.no_grad():
        for linear in model[::2]:
            linear.weight *= gain
    return sgd(model, classifying(model, points), 1e-12, 3)


def scaled_backward(run: Run, name: str, factor: float) -> Run:
    """As a wrong custom backward would: the values stay, and the gradient is multiplied on its way out of a layer."""

    def hook(module: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return (args[0].detach() + factor * (args[0] - args[0].detach()), *args[1:])

    run.model.get_submodule(name).register_forward_pre_hook(hook)
    return briefly(run, 2)


def amplifying(rnn: nn.RNNBase) -> Run:
    """The state stays near zero, where every slope is steepest, and each time step multiplies its gradient."""
    size, model = rnn.hidden_size, healthy.Recurrent(rnn)
    with torch.no_grad():
        for parameter in (rnn.bias_ih_l0, rnn.bias_hh_l0, rnn.weight_hh_l0):
            parameter.zero_()
        block, gain = {"RNN_RELU": (0, 1.3), "GRU": (2, 3.2), "LSTM": (2, 3.2)}[rnn.mode]
        rnn.weight_hh_l0[block * size : (block + 1) * size] = gain * torch.eye(size)
    return sgd(model, lambda step: model(1e-9 * signal(length=60)[0]).sum(), 1e-20, 2)


def amplifying_cell() -> Run:
    model = healthy.Unrolled(nn.RNNCell(4, 16, nonlinearity="relu"))
    with torch.no_grad():
        model.cell.weight_hh.copy_(1.4 * torch.eye(16))
    return sgd(model, lambda step: model(signal()[0]).sum(), 1e-20, 2)


def regression(rate: float, steps: int, spoil: Callable[[int, Tensor, Tensor], Any] = lambda *_: None) -> Run:
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 1))

    def loss(step: int) -> Tensor:
        x = torch.randn(32, 16)
        y = x[:, :1].sin()
        spoil(step, x, y)
        return F.mse_loss(model(x), y)

    return sgd(model, loss, rate, steps)


def late(spoil: Callable[[Tensor, Tensor], Any]) -> Run:
    return regression(0.02, WHEN + 5, lambda step, x, y: step == WHEN and spoil(x, y))


def late_in_a_layer(function: Callable[[Tensor], Tensor]) -> Run:
    model, now = mlp(), [0]
    model[3] = Apply(lambda x: function(x) if now[0] == WHEN else x.relu())
    loss = classifying(model, points)
    return healthy.adamw(model, lambda step: (now.insert(0, step), loss(step))[1], steps=WHEN + 5)


def late_in_bert() -> Run:
    run, now = healthy.bert(), [0]
    layer = run.model.get_submodule("bert.encoder.layer.2.output.dense")
    layer.register_forward_hook(lambda module, args, output: output.log() if now[0] == 6 else output)
    return run._replace(loss=lambda step: (now.insert(0, step), run.loss(step))[1], steps=9)


def spike_in_bert() -> Run:
    run = healthy.bert(2)
    return run._replace(loss=lambda step: run.loss(step) * (5000 if step == 10 else 1), steps=14)


def adam_in_float16() -> Run:
    model = mlp().half()
    return healthy.adamw(model, lambda step: 1e-3 * model(points()[0].half()).float().square().mean(), steps=3)


def dead(run: Run, name: str, share: float) -> Run:
    bias = run.model.get_submodule(name).bias
    with torch.no_grad():
        bias[: int(share * len(bias))] = -50
    return briefly(run)


def all_zero() -> Run:
    model = mlp()
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    return classifier(model, points, steps=5)


class Mistaken(nn.Module):
    def __init__(self, mistake: str) -> None:
        super().__init__()
        self.mistake, self.encoder, self.head = mistake, mlp(2)[:-1], nn.Linear(64, 2)
        self.gain = nn.Parameter(torch.ones(()))
        self.extra = [nn.Linear(64, 64)] if mistake == "list" else []

    def forward(self, x: Tensor) -> Tensor:
        h = self.encoder(x)
        for layer in self.extra:
            h = layer(h)
        gain = self.gain.detach() if self.mistake == "parameter" else self.gain
        return gain * self.head(h.detach() if self.mistake == "layer" else h)


def never_cleared() -> Run:
    run = classifier(mlp(), points, steps=6)
    run.optimizer.zero_grad = lambda: None  # type: ignore[method-assign]
    return run


def stuck() -> Run:
    model = mlp()
    return sgd(model, classifying(model, points), 0, 6)


def replaced_head() -> Run:
    run = classifier(mlp(), points, steps=3)
    run.model[-1] = nn.Linear(64, 2)
    return run


def never_stepped() -> Run:
    run = classifier(mlp(), points, steps=6)
    run.optimizer.step = lambda: None  # type: ignore[method-assign]
    return run


def in_bfloat16() -> Run:
    model = mlp().bfloat16()
    return healthy.adamw(model, lambda step: model(points()[0].bfloat16()).float().square().mean(), 1e-6, steps=5)


def broadcast_target() -> Run:
    model = nn.Linear(16, 1)
    return sgd(model, lambda step: (model(x := points()[0]) - x[:, 0]).square().mean(), 0.01, 3)


def unlabelled_batch() -> Run:
    model = mlp()
    return sgd(model, lambda step: F.cross_entropy(model(points()[0]), torch.full((64,), -100 * (step == 2))), 0.01, 4)


FAULTS = {
    "ten sigmoid layers": Fault(
        lambda: classifier(mlp(10, nn.Sigmoid), points, rate=1e-5, steps=3), r"Vanishing .* back to layer [01] "
    ),
    "weights too large": Fault(lambda: scaled_weights(8), r"Exploding .* back to layer [012] "),
    "BERT: a block shrinks its gradient": Fault(
        lambda: scaled_backward(healthy.bert(), "bert.encoder.layer.2", 1e-5),
        r"Vanishing .* between the outputs of bert.encoder.layer.2.* and bert.encoder.layer.1.output",
    ),
    "Llama: a block swells its gradient": Fault(
        lambda: scaled_backward(healthy.language_model(healthy.llama(8)), "model.layers.5", 1e4),
        r"Exploding .* between the outputs of model.layers.5.* and model.layers.4\.",
    ),
    "nn.RNN explodes in time": Fault(
        lambda: amplifying(nn.RNN(4, 16, nonlinearity="relu", batch_first=True)), "Exploding .* through time in rnn"
    ),
    "nn.LSTM explodes in time": Fault(
        lambda: amplifying(nn.LSTM(4, 16, batch_first=True)), "Exploding .* through time in rnn"
    ),
    "nn.GRU explodes in time": Fault(
        lambda: amplifying(nn.GRU(4, 16, batch_first=True)), "Exploding .* through time in rnn"
    ),
    "an unrolled cell explodes": Fault(amplifying_cell, r"Exploding .* from cell\[3\d\] back to cell\[0\]"),
    "SGD at rate 3": Fault(lambda: regression(3, 4), "Diverging: from step [01] to step 3"),
    "SGD just too fast": Fault(lambda: regression(0.7, 30), "Diverging: from step"),
    "a spike from one target": Fault(lambda: late(lambda x, y: y[0].fill_(3e3)), f"Spike at step {WHEN}:"),
    "BERT: a 5,000-fold spike": Fault(spike_in_bert, "Spike at step 10: .* output of classifier"),
    "NaN in the data": Fault(lambda: late(lambda x, y: x[3].fill_(math.nan)), f"At step {WHEN}, .* with the data"),
    "NaN in the data, every=7": Fault(
        lambda: late(lambda x, y: x[3].fill_(math.nan)),
        "At step 42, the weights were NaN .* already.* after step 35",
        (("every", 7),),
    ),
    "NaN in the targets": Fault(lambda: late(lambda x, y: y[3].fill_(math.nan)), f"At step {WHEN}, .* loss made it"),
    "NaN in a layer": Fault(lambda: late_in_a_layer(torch.log), rf"At step {WHEN}, {_MADE}layer 3 \(Apply\)"),
    "BERT: NaN in a layer": Fault(late_in_bert, f"At step 6, {_MADE}bert.encoder.layer.2.output.dense"),
    "NaN in a backward pass": Fault(
        lambda: late_in_a_layer(lambda x: torch.where(x > 0, x.sqrt(), 0)),
        rf"At step {WHEN}, .*the backward pass of layer 3 \(Apply\)",
    ),
    "Adam in float16": Fault(adam_in_float16, "At step [01], .*the optimizer's step put"),
    "CNN: half of the channels dead": Fault(
        lambda: dead(classifier(healthy.cnn(), stripes), "3", 0.5), r"Dead units: \d+ of 32 in layer 3 "
    ),
    "a dead feed-forward block": Fault(
        lambda: dead(classifier(healthy.Encoder(), healthy.tokens), "encoder.layers.1.linear1", 0.75),
        r"Dead units: \d+ of 128 in encoder.layers.1.linear1 ",
    ),
    "every weight zero": Fault(all_zero, "Vanished gradient: it is exactly zero at layer 5 "),
    "a detached encoder": Fault(
        lambda: classifier(Mistaken("layer"), points, steps=3),
        r"Cut off: .* encoder,.*watch_faults.py:\d+, `.*h.detach",
    ),
    "a detached parameter": Fault(
        lambda: classifier(Mistaken("parameter"), points, steps=3), "reached parameter gain,", as_note=True
    ),
    "a layer in a plain list": Fault(
        lambda: classifier(Mistaken("list"), points, steps=3), r"registered: .*extra\[0\]"
    ),
    "no zero_grad()": Fault(never_cleared, "Gradients pile up"),
    "a rate of zero": Fault(stuck, "Not learning: .* changed no weight"),
    "a head newer than the optimizer": Fault(replaced_head, "Not trained: .* 6.weight and 6.bias"),
    "no step()": Fault(never_stepped, "No step: "),
    "updates below bfloat16's last bit": Fault(in_bfloat16, "Not learning: .* lost in the rounding of bfloat16"),
    "a target that is broadcast": Fault(broadcast_target, r"Broadcast target: .* of shape \(64, 1\)"),
    "a softmax over one entry": Fault(
        lambda: classifier(mlp().extend([nn.Linear(2, 1), nn.Softmax(1), nn.Linear(1, 2)]), points, steps=3),
        "Softmax over one entry",
    ),
    "a batch with no labels": Fault(unlabelled_batch, "No labels: at step 2,"),
    "softmax before cross_entropy": Fault(
        lambda: classifier(mlp().append(nn.Softmax(1)), points, steps=3), "Softmax twice"
    ),
    "unscaled inputs and targets": Fault(
        lambda: regression(0.01, 6, lambda step, x, y: (x.mul_(2e3), y.mul_(3e5))), "At step [12], .* probably diverged"
    ),
}
