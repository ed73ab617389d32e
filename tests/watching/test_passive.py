"""Whatever the model does, a watched run is the unwatched one, bit for bit, down to the errors that it raises."""

from contextlib import nullcontext

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import exprgrad as eg
from tests.watching.oracle import Net, loss_of

PADDING = torch.arange(3) >= torch.tensor([[3], [2]])


def linear():
    return nn.Linear(4, 4)


def running_mean(m, x):
    m.mean = 0.9 * m.mean + 0.1 * x.mean((0, 1))
    return x - m.mean


def hooked(m, x):
    same = m.a(x)
    if same.requires_grad:
        same.register_hook(lambda gradient: gradient / 2)
    return same.sin() + x * (1 + (same is x))


def with_buffer():
    model = Net(running_mean)
    model.register_buffer("mean", torch.zeros(4))
    return model


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)


def attention(**options):
    return Net(lambda m, x: m.inner(x, x, x, **options)[0], inner=nn.MultiheadAttention(4, 2, batch_first=True))


def checkpointed(reentrant):
    inner = nn.Sequential(linear(), nn.Dropout(), nn.Identity())
    return Net(lambda m, x: checkpoint(m.inner, x, use_reentrant=reentrant), inner=inner)


# Each maps (2, 3, 4) to the same. Several fail on an input that needs a gradient, or in a second step.
BLOCKS = {
    "linear": linear,
    "dropout": nn.Dropout,
    "in place": lambda: nn.ReLU(inplace=True),
    "identity": lambda: Net(lambda m, x: m.a(x) * x + m.a(x).sin() + x, a=nn.Identity()),
    "passes on": nn.Identity,
    "hook on what is passed on": lambda: Net(hooked, a=nn.Dropout(0)),
    "batch norm": lambda: nn.BatchNorm1d(3),
    "buffer": with_buffer,
    "numpy": lambda: Net(lambda _, x: x / float(x.float().numpy().std() + 1)),
    "out=": lambda: Net(lambda _, x: torch.add(x, 1, out=torch.empty_like(x))),
    "asks for the flag": lambda: Net(lambda _, x: x + x.requires_grad + 2 * x.is_leaf),
    "sets the flag": lambda: Net(lambda m, x: m.a(x.requires_grad_()), a=linear()),
    "detach": lambda: Net(lambda m, x: m.a(x).detach(), a=linear()),
    "embedding": lambda: Net(lambda m, x: m.a(x.argmax(-1)).add_(1), a=nn.Embedding(4, 4)),
    "reentrant checkpoint": lambda: checkpointed(True),
    "checkpoint": lambda: checkpointed(False),
    "encoder": lambda: Net(lambda m, x: m.a(x, src_key_padding_mask=PADDING), a=encoder()),
    "attention": attention,
    "fused attention": lambda: attention(need_weights=False),
    "own attention": lambda: Net(
        lambda m, x: m.a(x, x, x) + x, a=Net(lambda _, *qkv: F.scaled_dot_product_attention(*qkv))
    ),
    "same or not": lambda: Net(lambda m, x: m.a(x, x), a=Net(lambda _, a, b: a * 2 if a is b else a * b)),
    "gru": lambda: Net(lambda m, x: m.a(x)[0], a=nn.GRU(4, 4, batch_first=True)),
    "lstm": lambda: Net(lambda m, x: m.a(x)[0], a=nn.LSTM(4, 4, batch_first=True)),
    "scripted": lambda: torch.jit.script(linear()),
    "traced": lambda: torch.jit.trace(nn.Sequential(linear(), nn.Tanh()), torch.ones(2, 3, 4)),
}
MODES = ["trains", "frozen", "frozen, in eval"]
PROGRAMS = st.lists(st.tuples(st.sampled_from(list(BLOCKS)), st.sampled_from(MODES)), min_size=1, max_size=5)
WAYS = [{}, {"keep": "stats"}, {"keep": "stats", "detail": True, "every": 2}, {"record": ["input", "output_grad"]}]


def build(program):
    model = nn.Sequential(*(BLOCKS[kind]() for kind, _ in program), linear())
    for block, (_, mode) in zip(model, program, strict=False):
        block.train("eval" not in mode)
        for parameter in block.parameters():
            parameter.requires_grad = mode == "trains"
    return model


def facts(tensor):
    return None if tensor is None else (tensor.detach().double().nan_to_num(7).tolist(), tensor.requires_grad)


def run(program, options, *, amp=False, needs_grad=False, wrap=lambda model: model):
    """All that the run makes, in order."""
    torch.manual_seed(0)
    model, seen = build(program), []
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler("cpu", enabled=amp)
    for block in model:
        if not isinstance(block, torch.jit.ScriptModule):
            block.register_forward_hook(lambda _, given, made: seen.extend(map(facts, (*given, made))))
    watch = nullcontext() if options is None else eg.watch(model, **options)
    with watch, torch.jit.optimized_execution(False):  # its optimizer would remember the other run
        try:
            called = wrap(model)
            for _ in range(2):
                optimizer.zero_grad()
                x = torch.randn(2, 3, 4, requires_grad=needs_grad)
                with torch.autocast("cpu", enabled=amp), torch.backends.mkldnn.flags(enabled=not amp):
                    loss = loss_of(called(x).float())
                scaler.scale(loss).backward()
                seen += map(facts, [loss, x, x.grad, *(p.grad for p in model.parameters())])
                scaler.step(optimizer)
                scaler.update()
        except (RuntimeError, TypeError) as error:
            seen.append(repr(error))
    return [*seen, *map(facts, model.state_dict(keep_vars=True).values()), torch.get_rng_state().tolist()]


pytestmark = pytest.mark.filterwarnings("ignore")


@settings(max_examples=200)
@given(PROGRAMS, st.sampled_from(WAYS), st.booleans(), st.booleans())
@example([("encoder", "frozen, in eval")], {}, False, False)
@example([("linear", "frozen"), ("reentrant checkpoint", "trains")], {}, False, False)
def test_any_model_runs_as_it_does_unwatched(program, options, amp, needs_grad):
    setting = {"amp": amp, "needs_grad": needs_grad}
    assert run(program, options, **setting) == run(program, None, **setting)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", BLOCKS)
def test_each_block_alone_and_after_a_layer_that_trains(kind, mode):
    for program in ([(kind, mode)], [("linear", "trains"), (kind, mode)]):
        assert run(program, {}) == run(program, None)


@pytest.mark.parametrize("kind", ["identity", "checkpoint", "attention", "numpy"])
def test_a_compiled_model_runs_as_it_does_unwatched(kind):
    def compiled(model):
        torch.compiler.reset()
        for block in model:
            block._forward_hooks.clear()
        return torch.compile(model, backend="aot_eager")

    program = [(kind, "frozen"), ("dropout", "trains"), ("linear", "trains")]
    assert run(program, {}, wrap=compiled) == run(program, None, wrap=compiled)
    torch.compiler.reset()


class Own(nn.Module):
    def forward(self, x):
        return 2 * x


def test_a_watched_model_can_be_scripted_and_traced():
    program = [("linear", "frozen"), ("dropout", "trains"), ("batch norm", "trains")]

    def unhooked(model):
        for block in model:
            block._forward_hooks.clear()
        return model

    with eg.watch(own := Own()):
        assert torch.jit.script(own)(torch.ones(1)).item() == 2
    for convert in (torch.jit.script, lambda model: torch.jit.trace(model, torch.ones(2, 3, 4), check_trace=False)):
        watched, plain = (run(program, x, wrap=lambda m, to=convert: to(unhooked(m))) for x in ({}, None))
        assert watched == plain and not any(isinstance(fact, str) for fact in plain)


def test_the_comparison_sees_what_force_grad_changes():
    for kind in ("numpy", "reentrant checkpoint", "asks for the flag", "buffer"):
        assert run([(kind, "trains")], {"force_grad": True}) != run([(kind, "trains")], None)
