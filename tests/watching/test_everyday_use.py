"""Things that people do with a watch open, each against the unwatched run or a sample taken alone."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.autograd.functional import hessian, jacobian
from torch.nn.utils.rnn import pack_sequence

import exprgrad as eg
from tests.watching.oracle import Net, Oracle, close, leaf, loss_of, mlp, restate_mlp, rows_of

SEQUENCE_LAYERS = {
    "lstm": lambda first: (nn.LSTM(4, 4, 2, batch_first=first), lambda layer, x: layer(x)[0]),
    "gru": lambda first: (nn.GRU(4, 4, batch_first=first), lambda layer, x: layer(x)[0]),
    "attention": lambda first: (
        nn.MultiheadAttention(4, 2, batch_first=first),
        lambda layer, x: layer(x, *[x.detach()] * 2)[0],
    ),
    "encoder": lambda first: (nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=first), lambda layer, x: layer(x)),
    "transformer": lambda first: (
        nn.Transformer(4, 2, 1, 1, 8, 0, batch_first=first),
        lambda layer, x: layer(x, x.detach()),
    ),
}


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("kind", SEQUENCE_LAYERS)
@pytest.mark.parametrize("batch_first", [True, False])
def test_per_sample_follows_batch_first(kind, batch_first):
    (layer, run), dim = SEQUENCE_LAYERS[kind](batch_first), 0 if batch_first else 1
    x = leaf(3, 7, 4).movedim(0, dim)
    with eg.watch(layer) as w:
        (run(layer, x).sin().sum() / 3).backward()
    for i in range(3):
        alone = x.narrow(dim, i, 1).detach().requires_grad_()
        close(w[""][0].per_sample().narrow(dim, i, 1), torch.autograd.grad(run(layer, alone).sin().sum(), alone)[0])


@pytest.mark.parametrize("layout", ["batch first", "sequence first", "packed"])
def test_per_sample_of_hidden_states(layout):
    lstm, x = nn.LSTM(4, 5, 2, batch_first=layout == "batch first"), torch.randn(3, 7, 4)
    x = {"batch first": x, "sequence first": x.transpose(0, 1), "packed": pack_sequence(list(x))}[layout]
    with eg.watch(lstm) as w:
        lstm(x)[1][0].sum((0, 2)).mean().backward()
    close(w[""][0].per_sample("output_grad")[1][0], torch.ones(2, 3, 5))


@pytest.mark.parametrize(
    ("forward", "inner", "shape"),
    [
        (lambda m, x: m.fc(m.inner(x)[0]), nn.LSTM(4, 4), (7, 3, 4)),
        (lambda m, x: m.inner(m.fc(x).transpose(0, 1))[0], nn.LSTM(4, 4, batch_first=True), (7, 3, 4)),
        (lambda m, x: m.inner(m.fc(x)[0]), nn.GRUCell(4, 4), (7, 3, 4)),
        (lambda m, x: m.fc(x.transpose(0, 1)), None, (3, 7, 4)),
        (lambda m, x: m.fc(x), None, (4,)),
    ],
)
def test_per_sample_refuses_where_the_batch_may_not_come_first(forward, inner, shape):
    model = Net(forward, fc=nn.Linear(4, 4), inner=inner)
    with eg.watch(model) as w:
        model(leaf(shape)).mean().backward()
    (call,) = w["fc"]
    with pytest.raises(eg.ExprgradError, match="Pass batch_dim="):
        call.per_sample()
    if len(shape) == 3:
        close(call.per_sample(batch_dim=1), 3 * call.input_grad)


def assign(x):
    x.requires_grad = True


def switch_off(x):
    x.requires_grad = False


@pytest.mark.parametrize(
    "change",
    [
        assign,
        switch_off,
        lambda x: x.requires_grad_(),
        lambda x: x.requires_grad_().requires_grad_(),
        lambda x: x.requires_grad_(False).numpy(),
        lambda x: x.requires_grad_(False).requires_grad_(),
    ],
)
@pytest.mark.parametrize("keep", ["tensors", "stats"])
@pytest.mark.parametrize("frozen", [True, False])
def test_a_model_may_set_its_inputs_flag(change, keep, frozen):
    model = Net(lambda m, x: (change(x), m.body(x) * m.scale(x))[1], body=mlp(), scale=nn.Linear(4, 1))
    model.body.requires_grad_(not frozen)
    plain, o = torch.randn(3, 4), Oracle()
    x = plain.clone()
    loss_of(model(plain)).backward()
    with eg.watch(model, keep=keep) as w:
        loss_of(model(x)).backward()
    assert x.requires_grad == plain.requires_grad and x.is_leaf
    assert torch.equal(x.grad, plain.grad) if plain.requires_grad else x.grad is None
    if keep == "tensors" and plain.requires_grad:
        o.check(w, loss_of(restate_mlp(o, model.body, x.detach(), "body.") * model.scale(x.detach())))


def test_a_physics_informed_network_trains_as_it_does_unwatched():
    def forward(m, x):
        x.requires_grad = True
        u = m.body(x)
        return u + torch.autograd.grad(u.sum(), x, create_graph=True)[0]

    def step(x):
        return torch.autograd.grad(loss_of(model(x)), [x, *model.parameters()])

    model, x = Net(forward, body=mlp()), torch.randn(3, 4)
    expected = step(x.clone())
    with eg.watch(model):
        assert all(map(torch.equal, step(x), expected))


def test_saliency_at_a_frozen_embedding():
    def saliency(m, ids):
        h = m.embedding(ids)
        h.requires_grad = True
        h.square().sum().backward()
        return h.grad, copy.deepcopy(h).detach()

    embedding = nn.Embedding(3, 4).requires_grad_(False)
    model = Net(saliency, embedding=embedding)
    with eg.watch(model):
        gradient, values = model(torch.tensor([1, 2]))
    close((gradient, values), (2 * embedding.weight[1:], embedding.weight[1:]))


@pytest.mark.parametrize("keep", ["tensors", "stats"])
def test_an_expression_is_watched_node_by_node(keep):
    y = eg.Var("w", 2) * 3
    with eg.watch(y, keep=keep) as w:
        y().sum().backward()
    assert {key[0]: row["norm"] for key, row in rows_of(w, "output_grad").items()} == {"nodes.w": 3, "": 1}
    assert w.notes == [] and w.diagnose().ok and "->" in w.graph().source
    if keep == "tensors":
        assert w[""][0].input_grad.item() == w.param_grads["nodes.w.value"].item() == 3


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("force_grad", [True, False])
def test_an_expression_on_a_batch(inside, force_grad):
    y = torch.sin(eg.Input(0) * eg.Var("w", 2))
    model, prefix = (nn.Sequential(Net(lambda _, t: t * 1), y), "1.") if inside else (y, "")
    x = torch.tensor([[0.5], [1.5]], requires_grad=not force_grad)
    with eg.watch(model, force_grad=force_grad) as w:
        model(x).sum().backward()
    assert len(w.notes) == force_grad and [len(w[name]) for name in w] == [1] * (4 + 2 * inside)
    close(w[f"{prefix}nodes.0"][0].input_grad, 2 * (2 * x).cos())
    close(w[f"{prefix}nodes.w"][0].output_grad, x * (2 * x).cos())


def vmapped_rows(model, x):
    x = x.clone().requires_grad_()
    y = model(x)
    return torch.vmap(lambda seed: torch.autograd.grad(y, x, seed)[0])(torch.eye(y.numel()).view(-1, *y.shape))


@pytest.mark.parametrize("keep", ["tensors", "stats"])
@pytest.mark.parametrize(
    "batched",
    [
        lambda model, x: jacobian(model, x, vectorize=True),
        lambda model, x: jacobian(model, x, vectorize=True, create_graph=True),
        lambda model, x: hessian(lambda t: model(t).sum(), x, vectorize=True),
        vmapped_rows,
    ],
)
def test_a_pass_with_batched_gradients_is_skipped_with_a_note(batched, keep):
    def forward(m, x):
        h = m.body(x)
        return m.cut(m.relu(m.cut(m.skip(h) * h + m.skip(h) * h)))

    cut = Net(lambda _, t: t[:, 1:])
    model = Net(forward, body=mlp(), skip=nn.Identity(), cut=cut, relu=nn.ReLU(inplace=True))
    x = torch.randn(2, 4)
    expected = batched(model, x)
    with eg.watch(model, keep=keep) as w:
        close(batched(model, x), expected)
        assert any("batched gradients" in note for note in w.notes)
        model(x).sum().backward()
    assert rows_of(w, "output_grad")["", 0]["norm"] == 2


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_forward_mode_works_under_a_watch():
    model, x = mlp(), torch.randn(4)
    expected = jacobian(model, x)
    with eg.watch(model):
        close(jacobian(model, x, vectorize=True, strategy="forward-mode"), expected)


@pytest.mark.parametrize("keep", ["tensors", "stats"])
def test_a_trace_and_a_watch_leave_each_other_alone(keep):
    model = Net(lambda m, x: eg.tap(m.skip(m.body(x)), "h"), body=mlp(1, 2), skip=nn.Identity())
    expected = str(eg.trace(model, at=torch.ones(2), seed=1))
    with eg.watch(model, keep=keep) as w:
        assert str(eg.trace(model, at=torch.ones(2), seed=1)) == expected
        assert not w.history and w.notes == []
        model(torch.ones(2)).sum().backward()
    assert {row["step"] for row in w.history} == {0} and len(w["h"]) == 1


def test_a_position_is_no_name():
    with eg.watch(mlp()) as w, pytest.raises(eg.ExprgradError, match="as text, such as '2', and not by 2"):
        w[2]


def overflowing():
    model = nn.Sequential(nn.Linear(2, 2), Net(lambda _, x: (1000 * x).exp()), nn.Linear(2, 1))
    with torch.no_grad():
        model[0].weight.fill_(1), model[0].bias.zero_(), model[2].weight.copy_(torch.tensor([[1, -1]]))
    return model


OVERFLOW = (
    "layer 2 (Linear) made the first NaN, in the forward pass. Before that, the output of layer 1 (Net) was "
    "infinite: look there for an overflow or a division by zero."
)


def test_the_overflow_behind_a_nan_is_named():
    model = overflowing()
    with eg.watch(model) as w:
        model(torch.ones(2)).square().sum().backward()
    assert w.diagnose().findings[0].startswith(f"At step 0, {OVERFLOW}")


@pytest.mark.parametrize("scaled", [True, False])
def test_with_stats_a_forward_nan_is_placed_the_first_time(scaled):
    model, scaler = overflowing(), torch.amp.GradScaler("cpu", enabled=scaled)
    with eg.watch(model, keep="stats") as w:
        for value in (0.0, 1.0, 0.0, 1.0, 0.0):
            scaler.scale(model(torch.full((2,), value)).square().sum()).backward()
    assert w.diagnose().findings[0].startswith(f"At step 1, {OVERFLOW}")
    assert {row["quantity"] for row in w.history} == {"output_grad"}


def test_weights_that_a_nan_has_reached_are_not_blamed_for_it():
    model = overflowing()
    optimizer = torch.optim.SGD(model.parameters())
    with eg.watch(model, keep="stats") as w:
        for _ in range(3):
            model(torch.ones(2)).square().sum().backward()
            optimizer.step()
    finding = w.diagnose().findings[0]
    assert math.isnan(model[0].bias[0].item()) and finding.startswith(f"At step 0, {OVERFLOW}")


@pytest.mark.parametrize("keep", ["tensors", "stats"])
def test_layers_replaced_or_added_after_the_watch_began_are_said_to_be(keep):
    model = mlp()
    with eg.watch(model, keep=keep) as w:
        model(torch.ones(4)).sum().backward()
        model[2] = nn.Linear(4, 4)
        model.append(nn.ReLU())
        model(torch.ones(4)).sum().backward()
    assert [note.partition(" after watch()")[0] for note in w.notes] == [
        "Nothing was recorded for layer 2 (Linear): it was replaced or removed",
        "Nothing was recorded for layer 4 (ReLU): it was put into the model",
    ]
    for name in "24":
        with pytest.raises(eg.ExprgradError, match=r"after watch\(\)"):
            w[name]


def test_a_replaced_parameter_is_followed_and_a_new_one_is_noted():
    model = nn.Sequential(nn.Linear(4, 4, bias=False))
    with eg.watch(model) as w:
        model[0].weight, model[0].bias = nn.Parameter(torch.eye(4)), nn.Parameter(torch.zeros(4))
        model(torch.ones(4)).sum().backward()
    close(w.param_grads, {"0.weight": torch.ones(4, 4)})
    assert len(w.notes) == 1 and "parameter 0.bias: it was put into the model" in w.notes[0]


@pytest.mark.parametrize("keep", ["tensors", "stats"])
@pytest.mark.parametrize("cut", [lambda f, x: f(x).detach(), lambda f, x: torch.no_grad()(f)(x)])
@pytest.mark.parametrize("frozen", [True, False])
def test_an_encoder_that_is_cut_off_is_a_finding_unless_it_is_frozen(keep, cut, frozen):
    model = Net(lambda m, x: m.head(cut(m.encoder, x)), encoder=mlp().requires_grad_(not frozen), head=mlp(1))
    with eg.watch(model, keep=keep) as w:
        model(torch.randn(3, 4)).sum().backward()
    found = [finding.partition(",")[0] for finding in w.diagnose().findings]
    assert found == ([] if frozen else ["Cut off: no gradient reached encoder"]) and w.diagnose().ok == frozen
