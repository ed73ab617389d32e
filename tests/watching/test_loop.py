"""Mistakes in a training loop, named with no option set and at their line, and sound loops that resemble them."""

import copy
import re
from itertools import islice

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import exprgrad as eg
from tests.watching.oracle import leaf, mlp


def regressor():
    return nn.Sequential(mlp(1), nn.Linear(4, 1))


def fit(model):
    return F.mse_loss(model(x := torch.randn(16, 4)), x[:, :1])


def train(model, optimizer=None, loss=fit, steps=8):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()


def findings(model, loop, keep="tensors"):
    with eg.watch(model, keep=keep) as w:
        loop(model)
    return w.diagnose().findings


def cleared_too_late(model):
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(5):
        fit(model).backward()
        optimizer.zero_grad()
        optimizer.step()


def step_without_brackets(model):
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(5):
        optimizer.zero_grad()
        fit(model).backward()
        optimizer.step  # noqa: B018


def never_cleared(model):
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for _ in range(6):
        fit(model).backward()
        optimizer.step()


def optimizer_of_a_copy(model):
    train(model, torch.optim.SGD(copy.deepcopy(model).parameters(), 0.05))


def through_item(model):
    for _ in range(2):
        loss = fit(model)
        loss = torch.tensor(loss.item(), requires_grad=True)
        loss.backward()


def flat_target(model):
    x = torch.randn(16, 4)
    prediction = model(x)
    loss = (prediction - x[:, 0]).square().mean()
    loss.backward()


def distance_of_zero(model):
    y = model(torch.randn(16, 4))
    squares = (y - y.detach()).square().sum()
    distance = squares.sqrt()
    distance.backward()


def no_labels(model):
    logits = model(torch.randn(16, 4)).expand(16, 2).clone()
    loss = F.cross_entropy(logits, torch.full((16,), -100))
    loss.backward()


def mean_of_nothing(model):
    y = model(torch.randn(16, 4))
    (y.square().mean() + y[y > 99].mean()).backward()


def one_of_two_never_cleared(model):
    first, second = (torch.optim.SGD(layer.parameters(), 1e-3) for layer in model)
    for _ in range(6):
        second.zero_grad()
        fit(model).backward()
        first.step()
        second.step()


def only_the_decay_is_left(model):
    y = model(torch.randn(16, 4))
    error = y.detach().square().mean()
    (error + sum(p.square().sum() for p in model.parameters())).backward()


def sigmoid_twice(model):
    y = model(x := torch.randn(16, 4))
    p = y.sigmoid()
    F.binary_cross_entropy_with_logits(p, x[:, :1].gt(0).float()).backward()


def all_frozen(model):
    fit(model.requires_grad_(False)).requires_grad_().backward()


def cut_between_parts(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(12):
        optimizer.zero_grad()
        h = model[0](torch.randn(16, 4))
        y = model[1](h.data)
        y.square().mean().backward()
        optimizer.step()


LOOPS = {
    cut_between_parts: r"Cut off: .* layer 0 .*`y = model",
    all_frozen: "Cut off: .* Nothing trains: all its parameters are frozen",
    mean_of_nothing: r"At step 0, the loss was NaN.*test_loop.py:\d+",
    one_of_two_never_cleared: r"Gradients pile up.*`first.step",
    only_the_decay_is_left: r"Cut off: .* the model,.*`error = y.detach",
    sigmoid_twice: r"Sigmoid twice: .*`p = y.sigmoid",
    cleared_too_late: r"Not learning: .* Call zero_grad\(\) before.*`optimizer.step\(\)`",
    step_without_brackets: r"No step: .*`fit\(model\).backward\(\)`",
    never_cleared: "Gradients pile up",
    optimizer_of_a_copy: r"Nothing trains: .*`optimizer.step\(\)`",
    through_item: r"Cut off: backward\(\) reached no layer",
    flat_target: r"Broadcast target: .*test_loop.py:\d+, `loss = \(prediction",
    distance_of_zero: r"At step 0, .* backward pass of sqrt.*test_loop.py:\d+, `distance = squares.sqrt",
    no_labels: r"No labels: at step 0.*test_loop.py:\d+, `loss = F.cross_entropy",
}


@pytest.mark.parametrize("keep", ["tensors", "stats"])
@pytest.mark.parametrize("loop", LOOPS)
def test_a_mistake_in_the_loop_is_named_and_nothing_else_is(loop, keep):
    (finding,) = findings(regressor(), loop, keep)
    assert re.match(LOOPS[loop], finding), finding


class Mistaken(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = mlp(1), nn.Linear(4, 1)


class Cut(Mistaken):
    def forward(self, x):
        h = self.body(x)
        h = torch.tensor(h.tolist())
        return self.head(h)


class OneClass(Mistaken):
    def forward(self, x):
        score = self.head(self.body(x))
        return torch.softmax(score, dim=1)


class Unregistered(Mistaken):
    def __init__(self):
        super().__init__()
        self.shift = torch.zeros(1, requires_grad=True)

    def forward(self, x):
        return self.head(self.body(x)) + self.shift


class Negative(Mistaken):
    def forward(self, x):
        h = self.body(x)
        h = torch.log(h)
        return self.head(h)


MODELS = {
    Cut: r"Cut off: .* body,.*test_loop.py:\d+, `h = torch.tensor",
    OneClass: r"Softmax over one entry: .*test_loop.py:\d+, `return torch.softmax",
    Unregistered: "Not registered: gradients reach shift,",
    Negative: r"At step 0, .*NaN.*test_loop.py:\d+",
}


@pytest.mark.parametrize("keep", ["tensors", "stats"])
@pytest.mark.parametrize("kind", MODELS)
def test_a_mistake_in_the_model_is_named_and_nothing_else_is(kind, keep):
    (finding,) = findings(kind(), train, keep)
    assert re.match(MODELS[kind], finding), finding


def test_the_line_is_the_one_that_is_quoted():
    (finding,) = findings(Cut(), train)
    number, code = re.search(r"test_loop.py:(\d+), `(.*)`", finding).groups()
    with open(__file__, encoding="utf-8") as source:
        assert source.readlines()[int(number) - 1].strip() == code


def gan(model, turns=5):
    generator, critic = model
    optimizers = [torch.optim.Adam(net.parameters()) for net in model]
    for step in range(30):
        optimizers[1].zero_grad()
        (critic(generator(torch.randn(16, 4))).mean() - critic(torch.randn(16, 4)).mean()).backward()
        optimizers[1].step()
        if step % turns == turns - 1:
            optimizers[0].zero_grad()
            (-critic(generator(torch.randn(16, 4))).mean()).backward()
            optimizers[0].step()
        yield


def accumulation(model):
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(64):
        (fit(model) / 16).backward()
        if step % 16 == 15:
            optimizer.step()
            model.zero_grad(set_to_none=step % 32 == 15)
        yield


def steps_of(model, optimizer, loss=fit, after=lambda: None):
    for _ in range(25):
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()
        after()
        yield


def frozen_backbone(model):
    model[0].requires_grad_(False)
    yield from steps_of(model, torch.optim.Adam(model.parameters()))


def warm_up_from_zero(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 10, 1) ** 12)
    yield from steps_of(model, optimizer, after=schedule.step)


def one_optimizer_for_each_layer(model):
    first, second = (torch.optim.Adam(layer.parameters()) for layer in model)
    yield from steps_of(model, first, after=lambda: (second.step(), second.zero_grad()))


def a_picture_is_trained(model):
    picture = leaf(16, 4)
    yield from steps_of(model, torch.optim.Adam([picture]), lambda m: m(picture).square().mean())


def by_hand(model):
    for _ in range(25):
        model.zero_grad()
        fit(model).backward()
        for parameter in model.parameters():
            parameter.data -= 0.05 * parameter.grad
        yield


def saliency(model):
    for _ in range(25):
        model.zero_grad()
        model(leaf(16, 4)).sum().backward()
        yield


def with_a_closure(model):
    optimizer, x = torch.optim.LBFGS(model.parameters(), max_iter=3), torch.randn(64, 4)

    def closure():
        optimizer.zero_grad()
        (loss := F.mse_loss(model(x), x[:, :1].sin())).backward()
        return loss

    for _ in range(6):
        optimizer.step(closure)
        yield


def physics(model):
    def loss(model):
        slope = torch.autograd.grad(model(x := leaf(16, 4)).sum(), x, create_graph=True)[0]
        return (slope - 1).square().mean() + fit(model)

    yield from steps_of(model, torch.optim.Adam(model.parameters()), loss)


def forces(model):
    def loss(model):
        return (torch.autograd.grad(model(x := leaf(16, 4)).sum(), x, create_graph=True)[0] - x).square().mean()

    yield from steps_of(model, torch.optim.Adam(model.parameters()), loss)


def a_probe_under_no_grad(model):
    def loss(model):
        with torch.no_grad():
            features = model[0](torch.randn(16, 4))
        return (model[1](features) - 1).square().mean()

    yield from islice(steps_of(model, torch.optim.Adam(model[1].parameters()), loss), 1, None)


def all_pairs(model):
    def loss(model):
        score = model(x := torch.randn(16, 4))
        return (score - score.T - (x[:, :1] - x[:, 0])).square().mean()

    yield from steps_of(model, torch.optim.Adam(model.parameters()), loss)


def some_labels_ignored(model):
    labels = torch.tensor([1] + [-100] * 15)

    def loss(model):
        return F.cross_entropy(F.pad(model(torch.randn(16, 4)), (0, 1)), labels)

    yield from steps_of(model, torch.optim.Adam(model.parameters()), loss)


SOUND = [gan, accumulation, frozen_backbone, warm_up_from_zero, one_optimizer_for_each_layer, a_picture_is_trained]
SOUND += [by_hand, saliency, with_a_closure, physics, forces, a_probe_under_no_grad, all_pairs, some_labels_ignored]


@pytest.mark.parametrize("keep", ["tensors", "stats"])
@pytest.mark.parametrize("loop", SOUND)
def test_a_sound_loop_has_no_finding_after_any_step(loop, keep):
    model = regressor()
    with eg.watch(model, keep=keep) as w:
        assert [finding for _ in loop(model) for finding in w.diagnose().findings] == []
