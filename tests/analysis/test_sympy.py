"""To sympy and back."""

import sys

import pytest
import sympy

import exprgrad as eg
from exprgrad.core.rules import RULES
from tests.analysis.expressions import AT, BAYDIN, SYMBOLS, Random, logistic

x, y = sympy.symbols("x y", real=True)


@pytest.mark.parametrize("seed", range(20))
def test_both_ways_on_random_expressions(seed):
    case = Random(seed, size=4)
    assert eg.to_sympy(case.node()) == case.symbolic()
    slope = case.symbolic().diff(SYMBOLS[0])
    t = eg.trace(eg.from_sympy(slope, case.at))
    assert t.value == pytest.approx(case.number(slope), abs=1e-10)
    assert t.grad["b"] == pytest.approx(case.number(slope.diff(SYMBOLS[1])), abs=1e-9)


@pytest.mark.parametrize("name", [n for n, rule in RULES.items() if rule.elementwise and rule.typed and not rule.own])
def test_every_operation_goes_there_and_back(name):
    at = dict(zip("abc", [1.4 if name == "acosh" else 0.4, 0.2, 0.9][: RULES[name].arity], strict=False))
    node = getattr(eg, name)(*(eg.Var(*pair) for pair in at.items()))
    expression = eg.to_sympy(node)
    assert float(expression.subs(at)) == pytest.approx(node().item())
    assert eg.from_sympy(expression, at)().item() == pytest.approx(node().item())


def test_formulas_keep_their_constants_and_come_back_as_written():
    x1, x2 = sympy.symbols("x1 x2")
    assert eg.to_sympy(BAYDIN, AT) == sympy.log(x1) + x1 * x2 - sympy.sin(x2)
    assert eg.to_sympy("x pi/2 + 1/3", {"x": 1}, real=True) == x * sympy.pi / 2 + sympy.Rational(1, 3)
    assert repr(eg.from_sympy(x / y - sympy.sqrt(x), {x: 1, y: sympy.pi})) == "Minus(Divide(x, y), Sqrt(x))"


@pytest.mark.parametrize(
    "expression",
    [
        sympy.Max(x, y, 0).diff(x),
        sympy.Abs(x * y).diff(y),
        sympy.Piecewise((x, (x > 0) & (y > 0)), (y, (x < -3) | (y < 0)), (2, True)),
        -(x**-2) / 3 + y**-1 * sympy.exp(-x) + x ** sympy.Rational(-1, 2) + 2**-y,
        sympy.log(x, 2) * sympy.cot(y) + sympy.sec(x),
        sympy.Integer(3),
    ],
)
def test_what_sympy_writes_is_read(expression):
    at = {x: 0.7, y: -1.3}
    assert eg.from_sympy(expression, at)().item() == pytest.approx(float(expression.subs(at)))


def test_a_symbol_may_be_given_a_node_and_repeats_are_shared():
    leaf = eg.Var("t", 2)
    node = eg.from_sympy(sympy.sin(x**2) * sympy.cos(x**2), {"x": leaf})
    assert [step.op for step in eg.trace(node)].count("power") == 1
    assert next(node.parameters()) is leaf.value


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: eg.from_sympy(x * y, {"x": 1}), "No value is given for y"),
        (lambda: eg.from_sympy("__import__('os')"), "exprgrad.trace"),
        (lambda: eg.from_sympy(sympy.gamma(x), {x: 1}), "gamma"),
        (lambda: eg.from_sympy(sympy.I * x, {x: 1}), "real numbers"),
        (lambda: eg.from_sympy(sympy.Matrix([x]), {x: 1}), "scalar"),
        (lambda: eg.to_sympy("sum(x)", {"x": [1, 2]}), "is a tensor"),
        (lambda: eg.to_sympy(logistic(eg.Var("x", 0.3), 60)), "limit is 100,000"),
    ],
)
def test_refusals(call, says):
    with pytest.raises(eg.ExprgradError, match=says):
        call()


def test_without_sympy_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sympy", None)
    with pytest.raises(eg.ExprgradError, match=r"\[sympy\]"):
        eg.to_sympy(BAYDIN, AT)
