import math
import subprocess
import sys

import pytest
import torch

import exprgrad as eg
from exprgrad.core.rules import RULES
from tests.support import check_rules, close


@pytest.fixture(autouse=True)
def forget_definitions():
    before = dict(RULES)
    yield
    RULES.clear()
    RULES.update(before)


@pytest.mark.parametrize("partial", ["1/(1 + |x|)^2", "(1 - |out|)^2", lambda x: 1 / (1 + x.abs()) ** 2])
def test_an_operation_works_everywhere(partial):
    squash = eg.define("squash", lambda x: x / (1 + x.abs()), partial)
    traces = [
        eg.trace("squash(x)*x", {"x": 3}),
        eg.trace(squash(x := eg.Var("x", 3)) * x),
        eg.trace(lambda x: squash(x) * x, 3),
    ]
    for t in traces:
        assert (t.value, check_rules(t)) == (2.25, 3)
        close([t.grad["x"], t.tangents()["y"]], [0.75 + 3 / 16] * 2)
        assert "squash(v₀)" in t.graph().source and "squash" in t.table().to("latex")
    assert len({str(t.table()) for t in traces}) == 1


def test_two_operands_with_broadcasting():
    eg.define("hypot", lambda a, b: torch.hypot(a, b), ["a/out", "b/out"])
    t = eg.trace("sum(hypot(u, k))", {"u": [3, 0], "k": 4})
    close([*t.grad["u"], t.grad["k"]], [0.6, 0, 1.8])
    check_rules(t)


def test_the_given_partial_is_what_runs():
    eg.define("rounded", torch.round, 1)  # the straight-through estimator
    assert eg.trace("3*rounded(x)", {"x": 1.2}).grad["x"] == 3


@pytest.mark.parametrize("partial", [torch.digamma, lambda x: torch.digamma(x) if x > 0 else x])
def test_a_partial_with_no_formula_is_left_unexpanded(partial):
    eg.define("loggamma", torch.lgamma, partial)
    t = eg.trace("loggamma(x)", {"x": 1})
    close([t.grad["x"], t.tangents()["y"]], [-0.5772156649015329] * 2)
    assert check_rules(t) == 0 and "v̄₁ ∂v₁/∂v₀" in str(t.table())


def test_a_saved_trace_needs_neither_the_definition_nor_torch(tmp_path):
    eg.define("cube", lambda x: x**3, "3x^2")
    t = eg.trace("cube(sin(x))", {"x": 1})
    t.save(tmp_path / "t.json")
    code = "import sys, exprgrad as eg; t = eg.load('t.json'); t.graph().source; "
    code += "print(t.tangents()['y'], 'torch' in sys.modules)"
    slope, imported = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert (float(slope), imported) == (pytest.approx(3 * math.sin(1) ** 2 * math.cos(1)), "False")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sin", torch.sin, "cos(x)"), "built-in"),
        (("log", torch.log, "1/x"), "built-in"),
        (("my op", torch.sin, "cos(x)"), "a word"),
        (("f", lambda a, b: a, "1"), "2 operands and 1 partials"),
        (("f", lambda a: a, "2*b"), "b has no value"),
        (("f", "x^2", "2x"), "forward must be a function"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(eg.ExprgradError, match=message):
        eg.define(*arguments)
    assert "f" not in RULES


def test_defining_a_name_again_leaves_earlier_work_alone():
    y = eg.define("bend", lambda x: x**2, "2x")(eg.Var("x", 3))
    t = eg.trace("bend(bend(x))", {"x": 3})
    eg.define("bend", lambda x: x**3, "3x^2")
    assert y().item() == 9 and eg.derivative(t)().item() == t.grad["x"] == 108
    assert eg.trace("bend(x)", {"x": 3}).value == 27
