"""Gradients without a single hook: add a zero to each value, and differentiate with respect to the zeros."""

from collections import defaultdict

import torch
from torch import nn


class Oracle:
    """A model is restated in plain, out-of-place functions, each wrapped in `call`."""

    def __init__(self):
        self.zeros = {}
        self.values = {}
        self.passed_on = set()  # calls whose share is not known unless their tensor has just one use
        self.counts = defaultdict(int)

    def at(self, key, value):
        if not value.is_floating_point():
            return value
        self.values[key] = value.detach().clone()
        self.zeros[key] = torch.zeros_like(value, requires_grad=True)
        return value + self.zeros[key]

    def call(self, name, function, *arguments):
        index = self.counts[name]
        self.counts[name] += 1
        inputs = [self.at((name, index, position), value) for position, value in enumerate(arguments)]
        output = function(*inputs)
        if any(output is given for given in inputs):
            self.passed_on.add((name, index))
        return self.at((name, index, "output"), output)

    def gradients(self, loss):
        found = torch.autograd.grad(loss, list(self.zeros.values()), allow_unused=True)
        return dict(zip(self.zeros, found, strict=True))

    def check(self, watch, loss):
        """Every output, output gradient and input gradient, and the number of calls."""
        for (name, index, where), expected in self.gradients(loss).items():
            call = watch[name][index]
            if where == "output":
                close(call.output, self.values[name, index, where], f"{call} output")
            is_unknown = (name, index) in self.passed_on and call.input_grads[0] is None
            if expected is not None and not is_unknown:
                close(call.output_grad if where == "output" else call.input_grads[where], expected, f"{call} {where}")
        assert {name: len(watch[name]) for name in self.counts} == self.counts


def close(actual, expected, what=""):
    torch.testing.assert_close(actual, expected, msg=lambda message: f"{what}: {message}")


class Net(nn.Module):
    """A model from its forward function, which takes the model first, and its layers."""

    def __init__(self, forward, **layers):
        super().__init__()
        self.function = forward
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def linear(layer):
    return lambda x: x @ layer.weight.T + layer.bias


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def loss_of(output):
    """Weighs every element differently, so that a misplaced gradient shows."""
    weights = torch.linspace(-1, 2, output.numel(), dtype=output.dtype).reshape(output.shape)
    return (output * weights).sin().sum()


def mlp(depth=2, width=4, activation=nn.Tanh):
    return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), activation())))


def restate_mlp(oracle, model, x, prefix=""):
    for name, layer in model.named_children():
        x = oracle.call(prefix + name, linear(layer) if isinstance(layer, nn.Linear) else torch.tanh, x)
    return x


def rows_of(report, quantity):
    return {(row["layer"], row["call"]): row for row in report.history if row["quantity"] == quantity}
