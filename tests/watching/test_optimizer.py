"""The optimizer's step, against norms taken by hand in the loop."""

import copy
import math
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import clip_grad_norm_, parameters_to_vector

import exprgrad as eg
from tests.watching.oracle import Net, Oracle, loss_of, mlp, restate_mlp, rows_of

OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, 0.01),
    "fused": lambda parameters: torch.optim.AdamW(parameters, 0.01, fused=True),
}


def vector(module):
    return parameters_to_vector(module.parameters()).detach()


def grad_norm(module):
    return torch.cat([p.grad.flatten() for p in module.parameters()]).norm().item()


@settings(max_examples=25)
@given(
    st.sampled_from(list(OPTIMIZERS)),
    st.integers(1, 3),
    st.sampled_from([None, 0.05]),
    st.booleans(),
    st.sampled_from([{}, {"keep": "stats"}, {"keep": "stats", "detail": True}, {"keep": "stats", "stop_on_nan": True}]),
)
def test_a_step_is_the_optimizers_and_training_is_unchanged(kind, parts, limit, scaled, options):
    def train(model, optimizer, check):
        torch.manual_seed(1)
        scaler = torch.amp.GradScaler("cpu", init_scale=256.0, enabled=scaled)
        for step in range(3):
            optimizer.zero_grad()
            x, o = torch.randn(6, 4), Oracle()
            whole = restate_mlp(o, model, x).sin().sum()
            inner, *grads = torch.autograd.grad(whole, [o.zeros["1", 0, "output"], *model.parameters()])
            for part in x.chunk(parts):
                scaler.scale(model(part).sin().sum()).backward()
            if limit:
                scaler.unscale_(optimizer)
                clip_grad_norm_(model.parameters(), limit)
            before, layer_before = vector(model), vector(model[2])
            scaler.step(optimizer)
            scaler.update()
            total = parameters_to_vector(grads).norm().item()
            check(
                {
                    "step": step,
                    "grad_norm": total,
                    "clipped_grad_norm": min(total, limit or total),
                    "update_ratio": ((vector(model) - before).norm() / before.norm()).item(),
                    "update_ratio/2": ((vector(model[2]) - layer_before).norm() / layer_before.norm()).item(),
                    "param_grad_norm/0": parameters_to_vector(grads[:2]).norm().item(),
                    "output_grad_norm/1": inner.norm().item(),
                }
            )

    def check(expected):
        assert {name: w.metrics()[name] for name in expected} == pytest.approx(expected, rel=1e-3)

    model = mlp()
    twin = copy.deepcopy(model)
    with eg.watch(model, optimizer=(optimizer := OPTIMIZERS[kind](model.parameters())), **options) as w:
        train(model, optimizer, check)
    train(twin, OPTIMIZERS[kind](twin.parameters()), lambda _: None)
    assert torch.equal(vector(model), vector(twin)) and w.diagnose().ok
    assert [row["step"] for row in w.history if row["quantity"] == "total_grad"] == [0, 1, 2]


def stepped(model, optimizer, steps=1, **options):
    with eg.watch(model, optimizer=optimizer, **options) as w:
        for _ in range(steps):
            model.zero_grad()
            for _ in range(2):
                loss_of(model(torch.randn(32, 4))).backward()
            for each in optimizer if isinstance(optimizer, list) else [optimizer]:
                each.step()
    return w


def test_every_view_shows_the_step(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    model = mlp()
    w = stepped(model, torch.optim.SGD(model.parameters(), 0.5), steps=7, every=3)
    rows = {(row["quantity"], row["layer"], row["part"]): row for row in w.history}
    assert sorted({row["step"] for row in w.history}) == [0, 3, 6] and len(w.history) == len(list(w.history))
    assert rows["update", "0", "bias"]["norm"] == pytest.approx(0.5 * model[0].bias.grad.norm().item(), rel=1e-4)
    assert "update ÷ weight" in str(w.table()) and f"2 backward passes had a norm of {grad_norm(model):.2e}" in str(
        w.table()
    )
    assert w.plot(of="update_ratio").figure.axes[0].lines[0].get_xdata()[1] == w.metrics()["update_ratio/2"]
    w.plot("heatmap", of="update_ratio").save(tmp_path / "p.png")
    w.plot("histogram", of="param_grad").save(tmp_path / "p.png")
    w.history.save(tmp_path / "h.csv")
    w.tensorboard(tmp_path)
    assert EventAccumulator(str(tmp_path)).Reload().Scalars("grad_norm")[0].value == pytest.approx(grad_norm(model))
    assert w.merged().metrics() == w.metrics()


def test_metrics_are_floats_under_names_that_every_logger_takes():
    relu = nn.ReLU()
    model = Net(lambda m, x: eg.tap(m.body(x), "h (last)"), body=nn.Sequential(nn.Linear(4, 4), relu, relu))
    with eg.watch(model) as w:
        loss_of(model(torch.randn(3, 4))).backward()
    metrics = w.metrics()
    assert {type(value) for value in metrics.values()} == {float} and all(
        re.fullmatch(r"[\w./\- ]+", n) for n in metrics
    )
    assert metrics["output_grad_norm/body.1/1"] == pytest.approx(w["body.1"][1].output_grad.norm().item())
    assert metrics["grad_norm"] == pytest.approx(grad_norm(model)) and "update_ratio" not in metrics


def test_two_optimizers_after_one_backward_pass_make_one_step():
    model = mlp()
    before, optimizers = vector(model), [torch.optim.SGD(model[at].parameters(), 0.1) for at in (0, 2)]
    metrics = stepped(model, optimizers).metrics()
    assert metrics["grad_norm"] == pytest.approx(grad_norm(model)) == metrics["clipped_grad_norm"]
    assert metrics["update_ratio"] == pytest.approx(((vector(model) - before).norm() / before.norm()).item())
    assert stepped(model, optimizers, steps=3).metrics()["step"] == 2


def test_with_a_closure_the_step_has_the_first_gradient_and_the_whole_move():
    def closure():
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        norms.append(grad_norm(model))
        return loss

    model, x = mlp(), torch.randn(8, 4)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)
    with eg.watch(model, optimizer=optimizer) as w:
        for step in range(2):
            norms, before = [], vector(model)
            optimizer.step(closure)
            ratio = ((vector(model) - before).norm() / before.norm()).item()
            found = [w.metrics()[name] for name in ("step", "grad_norm", "update_ratio")]
            assert len(norms) > 1 and found == pytest.approx([step, norms[0], ratio])


@pytest.mark.parametrize("kind", ["adamw", "fused"])
def test_an_attempt_that_the_scaler_skips_is_no_step(kind):
    model, scaler = mlp(), torch.amp.GradScaler("cpu", init_scale=2.0**20, backoff_factor=2.0**-14)
    optimizer = OPTIMIZERS[kind](model.parameters())
    with eg.watch(model, optimizer=optimizer, keep="stats", stop_on_nan=True) as w:
        for has_stepped in (False, True):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                scaler.scale(model(torch.randn(8, 4)).float().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            assert ("update_ratio" in w.metrics()) == has_stepped and w.metrics()["step"] == 0
    assert all(map(math.isfinite, w.metrics().values())) and w.diagnose().ok


def test_the_inner_pass_of_a_gradient_penalty_is_left_out_of_the_step():
    model, x = mlp(), torch.randn(8, 4, requires_grad=True)
    with eg.watch(model, optimizer=(optimizer := torch.optim.SGD(model.parameters()))) as w:
        torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().sum().backward()
        optimizer.step()
    assert w.metrics()["output_grad_norm/0"] == pytest.approx(w["0"][0].output_grad.norm().item())


@pytest.mark.parametrize("clear", ["none", "zeros", "data", "too late"])
def test_ways_of_clearing_the_gradients(clear):
    model = mlp()
    with eg.watch(model, keep="stats", optimizer=(optimizer := torch.optim.SGD(model.parameters()))) as w:
        for _ in range(6):
            loss_of(model(torch.randn(32, 4))).backward()
            if clear == "too late":
                optimizer.zero_grad()
            optimizer.step()
            if clear == "data":
                for parameter in model.parameters():
                    parameter.grad.data.zero_()
            else:
                optimizer.zero_grad(set_to_none=clear == "none")
    assert ["not after it" in finding for finding in w.diagnose().findings] == [True] * (clear == "too late")


@pytest.mark.parametrize(("limit", "ending"), [(9, "5.00e+00."), (2, "5.00e+00, and of 2.00e+00 when the optimizer")])
def test_the_table_speaks_of_clipping_only_where_it_changed_the_norm(limit, ending):
    model = nn.Linear(2, 1, bias=False)
    with eg.watch(model, optimizer=(optimizer := torch.optim.SGD(model.parameters()))) as w:
        model(torch.tensor([3.0, 4.0])).backward()
        nn.utils.clip_grad_norm_(model.parameters(), limit)
        optimizer.step()
    assert f"The whole gradient had a norm of {ending}" in " ".join(str(w.table()).split())


def test_a_layer_that_the_optimizer_does_not_hold_is_noted():
    model = mlp()
    diagnosis = stepped(model, torch.optim.SGD(model[2].parameters())).diagnose()
    assert diagnosis.ok and diagnosis.notes[0].startswith("No watched optimizer holds 0.weight and 0.bias")


@pytest.mark.parametrize("every", [1, 7])
@pytest.mark.parametrize("with_optimizer", [True, False])
def test_a_stop_leaves_the_weights_sound_and_training_can_go_on(every, with_optimizer):
    model, stops = mlp(), []
    optimizer = torch.optim.Adam(model.parameters())
    options = {"optimizer": optimizer} if with_optimizer else {}
    with eg.watch(model, keep="stats", every=every, stop_on_nan=True, **options) as w:
        for step in range(6):
            optimizer.zero_grad()
            try:
                for part in range(2):
                    loss_of(model(torch.randn(32, 4) * (math.nan if (step, part) == (3, 0) else 1))).backward()
                optimizer.step()
            except eg.ExprgradError as error:
                stops.append(str(error))
    (stop,) = stops
    assert stop.startswith(f"At step {3 if with_optimizer else 6}, the first NaN is in the input of the model: it came")
    assert vector(model).isfinite().all() and stop.startswith(w.diagnose().findings[0])


def test_a_stop_undoes_a_step_that_wrote_nan():
    model = mlp().half()
    before, optimizer = vector(model), torch.optim.Adam(model.parameters())
    with eg.watch(model, "0", optimizer=optimizer, stop_on_nan=True):
        (1e-4 * model(torch.randn(8, 4).half()).sum()).backward()
        with pytest.raises(eg.ExprgradError, match=r"optimizer's step put .* float16.* have been put back"):
            optimizer.step()
    assert torch.equal(vector(model), before)


@pytest.mark.parametrize("stop", [True, False])
def test_a_nan_made_between_the_backward_pass_and_the_step(stop):
    model = mlp()
    with eg.watch(model, optimizer=(optimizer := torch.optim.SGD(model.parameters())), stop_on_nan=stop) as w:
        loss_of(model(torch.randn(8, 4))).backward()
        model[2].bias.grad.div_(0)
        try:
            optimizer.step()
        except eg.ExprgradError:
            assert stop
    assert "2.bias was finite after the backward pass" in w.diagnose().findings[0]
    assert vector(model).isfinite().all() == stop


def test_a_sparse_gradient_and_a_parameter_outside_the_model():
    model, temperature = nn.Embedding(9, 4, sparse=True), nn.Parameter(torch.tensor(2.0))
    with eg.watch(model, optimizer=(optimizer := torch.optim.SGD([model.weight, temperature]))) as w:
        (model(torch.tensor([1, 1, 5])) * temperature).sum().backward()
        optimizer.step()
    assert w.metrics()["grad_norm"] == pytest.approx(math.hypot(model.weight.grad.to_dense().norm(), temperature.grad))
    assert rows_of(w, "update")["", None]["norm"] == pytest.approx(1e-3 * math.sqrt(4 * 16 + 4 * 4), rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": torch.optim.SGD}, "must be a torch.optim.Optimizer"),
        ({"optimizer": []}, "must be a torch.optim.Optimizer"),
        ({"optimizer": torch.optim.SGD(mlp().parameters())}, "holds none of this model's parameters"),
        ({"trainer": "trainer"}, "must be a Trainer"),
        ({"trainer": 1, "optimizer": 1}, "not both"),
        ({"stop_on_nan": 1}, "True or False"),
        ({"record": "input", "keep": "stats"}, 'needs keep="tensors"'),
    ],
)
def test_bad_settings_leave_the_model_as_it_was(options, message):
    model, code = mlp(), torch.amp.GradScaler.scale.__code__
    before = [set(vars(module)) for module in model.modules()]
    with pytest.raises(eg.ExprgradError, match=message):
        eg.watch(model, **options)
    assert [set(vars(module)) for module in model.modules()] == before and torch.amp.GradScaler.scale.__code__ is code
    assert not any(parameter._backward_hooks for parameter in model.parameters())


def test_closing_leaves_no_hook_on_the_optimizer():
    model = mlp()
    stepped(model, optimizer := torch.optim.SGD(model.parameters()))
    assert not optimizer._optimizer_step_pre_hooks and not optimizer._optimizer_step_post_hooks
