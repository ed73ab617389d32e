"""The counts, against recurrences, counts by hand, and what PyTorch saves."""

import ast

import pytest
import torch

import exprgrad as eg
from tests.analysis.expressions import AT, BAYDIN, Random, logistic


def test_swell_on_the_logistic_map_follows_its_recurrences():
    swell = eg.trace(logistic(eg.Var("x", 0.3), 200)).swell()
    # l′ = 4 l (1 − l) writes l twice. Its derivative, 4 d (1 − l) − d (4 l), writes l and d twice each.
    formula, derivative = 3, 4
    for number, stage in enumerate(swell.stages, 1):
        assert stage[1:] == (formula, derivative, 3 * number, 7 * number - 2)
        formula, derivative = 2 * formula + 3, 2 * derivative + 2 * formula + 6
    assert (len(swell.stages), swell.traced) == (200, 1398)
    assert swell.written_out > 2**200 and "about" in str(swell)
    assert len(swell.plot().figure.axes[0].lines) == 4


def test_swell_writes_a_small_derivative_out():
    swell = eg.trace(BAYDIN, AT).swell("x1")
    assert swell.written_out == 2 and "1/x₁ + x₂" in str(swell)
    assert eg.trace("x", {"x": 1, "z": 2}).swell("z").written_out == 0


def test_the_cost_of_baydins_example():
    cost = eg.trace(BAYDIN, AT).cost()
    assert (cost.forward, cost.backward, cost.ratio) == (5, 8, 1.6)
    assert (cost.kept, cost.memory) == ({"v-1": "v1", "v0": "v2"}, 2)
    values, both = (patch.get_data().values.tolist() for patch in cost.plot().figure.axes[0].patches)
    assert values == [2, 3, 4, 5, 4, 3, 2, 2, 2, 1, 0]
    assert both == [2, 3, 4, 5, 4, 4, 4, 5, 5, 4, 2]


@pytest.mark.parametrize("seed", range(15))
def test_the_cost_is_that_of_the_printed_program(seed):
    case = Random(seed, size=7)
    t = eg.trace(case.node())
    if any(step.op == "power" and isinstance(step.operands[1], int) for step in t):
        t = eg.trace(logistic(case.leaves[0] / case.leaves[1], seed))  # the program also covers that power's kinks
    forward, backward = (
        ast.parse("if 1:" + part)
        for part in t.program().source.split("return")[0].split("# Forward")[1].split("# Backward")
    )

    def names(tree):
        return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - {"np"}

    def count(tree):
        return sum(
            isinstance(node, ast.BinOp | ast.UnaryOp | ast.Call) and bool(names(node)) for node in ast.walk(tree)
        )

    cost = t.cost()
    assert (cost.forward, cost.backward) == (count(forward), count(backward))
    assert {t[name].name for name in names(backward) if not name.endswith("_bar")} == set(cost.kept)


def test_a_layer_costs_twice_as_much_going_back_and_keeps_what_pytorch_saves():
    def f(W, X):
        return torch.tanh(W @ X).sum()

    W, X = torch.ones(20, 30, requires_grad=True), torch.ones(30, 40, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda x: x):
        f(W, X)
    cost = eg.trace(f, {"W": W, "X": X}).cost()
    assert cost.memory == sum(saved)
    assert cost.forward == 800 * 59 + 800 + 799
    assert cost.backward == 600 * 79 + 1200 * 39 + 3 * 800


def test_a_step_without_a_formula_is_said_to_be_a_guess():
    assert "no formula for lgamma" in str(eg.trace(torch.lgamma, 2.0).cost())
    with pytest.raises(eg.ExprgradError, match="lgamma"):
        eg.trace(torch.lgamma, 2.0).swell()
    with pytest.raises(eg.ExprgradError, match="is a tensor"):
        eg.trace("sum(x)", {"x": [1, 2]}).swell()
