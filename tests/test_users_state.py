"""After any call, also one that raises, the user's model and the process are as they were."""

import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch
from torch import nn

import exprgrad as eg
from exprgrad import cli
from tests.support import FORMULA, POINT, baydin, close

X = torch.linspace(-1, 1, 8).reshape(4, 2)


def twice():
    layer = nn.Linear(2, 2)
    return nn.Sequential(layer, nn.Tanh(), layer)


def repeated_block():
    return nn.Sequential(*[nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))] * 3)


def tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2), nn.BatchNorm1d(2))
    model[2].weight, model[3].running_mean = model[0].weight, model[1].running_mean
    return model


class Meddling(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = twice()
        self.register_buffer("average", torch.zeros(2))
        self.register_buffer("late", None)
        self.fails = False

    def forward(self, x):
        self.average = 0.9 * self.average + x.detach().mean(0)
        self.late = torch.ones(1)
        self.inner[0].weight.data = self.inner[0].weight.data * 1
        if self.fails:
            raise KeyError("halfway")
        return self.inner(x)


def failing():
    model = Meddling()
    model.fails = True
    return model


def state_of(model):
    tensors = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    return [(name, id(x), type(x), x.dtype, x.requires_grad, x.grad, x.tolist()) for name, x in tensors]


CALLS = {
    "trace": lambda f: str(eg.trace(f, {"x": X}, seed=1)),
    "check": lambda f: eg.trace(f, {"x": X}, seed=1).check(),
    "update": lambda f: eg.trace(f, {"x": X}, seed=1, grain="line").update(0.1),
    "jacobian": lambda f: [eg.jacobian(f, {"x": X}, mode=mode) for mode in ("forward", "reverse")],
    "hessian": lambda f: eg.hessian(f, {"x": X}),  # which is refused, after tracing
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("make", [twice, repeated_block, tied, Meddling, failing])
@pytest.mark.parametrize("closed_over", [False, True])
def test_the_model_is_as_it_was(make, call, closed_over):
    model = make()
    kept, before = [*model.parameters(), *model.buffers()], state_of(model)
    with suppress(*[KeyError] * (make is failing), *[eg.ExprgradError] * (call == "hessian")):
        CALLS[call]((lambda x: model(x)) if closed_over else model)
    assert state_of(model) == before and kept


def test_a_shared_layer_gets_the_gradient_of_both_calls_and_still_trains():
    model = twice()
    optimizer, t = torch.optim.SGD(model.parameters(), 0.1), eg.trace(model, {"x": X}, seed=1)
    model(X).sum().backward()
    optimizer.step()
    close(t.grad["0.weight"], model[0].weight.grad, 1e-6)
    close(model[2].weight.detach(), t["0.weight"].value - 0.1 * t.grad["0.weight"], 1e-6)


@pytest.mark.parametrize(
    "meddle",
    [
        nn.Module.double,
        lambda model: nn.init.zeros_(model[0].weight),
        lambda model: setattr(model[0], "weight", nn.Parameter(torch.ones(2, 2))),
        lambda model: torch._foreach_mul_([p.data for p in model.parameters()], 2),
        lambda model: model.load_state_dict({name: x * 0 for name, x in model.state_dict().items()}),
    ],
)
def test_what_a_function_does_to_a_model_is_undone(meddle):
    model = tied()
    before = state_of(model)
    eg.trace(lambda x: (meddle(model), x.sum())[1], X)
    assert state_of(model) == before


@pytest.mark.parametrize("f", [lambda x: x * 2, lambda x: nn.functional.dropout(x, 0.5)])
def test_another_threads_random_numbers_are_not_given_out_again(f):
    drawn = []

    def draw():
        drawn.append(torch.rand(4).tolist())

    def interrupted(x):
        y = f(x)
        if not drawn:
            pool.submit(draw).result()
        return f(y).sum()

    with ThreadPoolExecutor(1) as pool:
        torch.manual_seed(0)
        t = eg.trace(interrupted, torch.ones(6, dtype=torch.float64))
        assert t.check().ok  # its own numbers are the same on every run
        for _ in range(4):
            pool.submit(draw).result()
    assert len({number for numbers in drawn for number in numbers}) == 20


def test_an_idle_thread_does_not_stop_the_generator_being_wound_back():
    release = threading.Event()
    (idle := threading.Thread(target=release.wait)).start()
    state = torch.get_rng_state()
    t = eg.trace(lambda x: nn.functional.dropout(x, 0.5) * torch.rand(20), torch.ones(20), seed=1)
    release.set(), idle.join()
    assert torch.equal(state, torch.get_rng_state())
    close(t.value, nn.functional.dropout(torch.ones(20), 0.5) * torch.rand(20))


def test_threads_trace_and_draw_side_by_side():
    def work(number):
        traces = [eg.trace(FORMULA, POINT), eg.trace(lambda x: 2 * x + number, {"x": 1})]
        return traces[0].graph()._repr_svg_(), traces[1].formula

    stderr = os.fstat(2).st_ino
    with ThreadPoolExecutor(4) as pool:
        pictures, formulas = zip(*pool.map(work, range(12)), strict=True)
    assert all("11.652" in picture for picture in pictures) and pictures[0] == baydin().graph()._repr_svg_()
    assert list(formulas) == [f"y = 2*x + {number}" for number in range(12)]
    assert os.fstat(2).st_ino == stderr and gc.isenabled()


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was(enabled, capsys):
    frozen = gc.get_freeze_count()
    gc.enable() if enabled else gc.disable()
    try:
        cli.main(["x*x", "x=1"])
        with pytest.raises(ZeroDivisionError):
            eg.trace(lambda x: 1 / 0, {"x": 1})
        assert (gc.isenabled(), gc.get_freeze_count()) == (enabled, frozen)
    finally:
        gc.enable()
