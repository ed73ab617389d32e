"""eg.derivative and the printed program, against sympy and PyTorch."""

import itertools
import math

import numpy as np
import pytest
import sympy
import torch

import exprgrad as eg
from exprgrad.core.rules import RULES
from tests.analysis.expressions import AT, BAYDIN, SYMBOLS, TENSOR_CASES, Random, WrongCube, logistic, tensors

ELEMENTWISE = [name for name, rule in RULES.items() if rule.elementwise and rule.typed and not rule.own]


def run(program, *values):
    names = {}
    exec(program.source, names)
    with np.errstate(all="ignore"):
        return names["value_and_grad"](*values)


def operations(node):
    return sum(bool(part.operands) for part in node.modules())


@pytest.mark.parametrize("seed", range(25))
def test_first_and_second_derivatives_are_sympys(seed):
    case = Random(seed, size=4)
    firsts = eg.derivative(case.node(), case.leaves)
    for first, symbol in zip(firsts, SYMBOLS, strict=True):
        assert first().item() == pytest.approx(case.number(case.symbolic().diff(symbol)), abs=1e-11)
    second = eg.derivative(firsts[0], case.leaves[1])
    assert eg.trace(second).value == pytest.approx(case.number(case.symbolic().diff(*SYMBOLS[:2])), abs=1e-10)


@pytest.mark.parametrize("seed", range(25))
def test_the_printed_function_is_torch_funcs_gradient_at_another_point(seed):
    case = Random(seed, size=8)
    point = case.point * 0.7 + 0.1
    gradient, value = torch.func.grad_and_value(lambda x: case.function(*x))(point)
    found, adjoints = run(eg.trace(case.function, case.at).program(), *point.tolist())
    assert [found, *adjoints.values()] == pytest.approx([value.item(), *gradient.tolist()], abs=1e-11)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_rule_holds_away_from_the_traced_point_and_on_its_kinks(name):
    arity, operation = RULES[name].arity, getattr(eg, name)
    leaves = [eg.Input(column) for column in range(arity)]
    points = torch.tensor(list(itertools.product([-2.0, 0.0, 0.5, 2.0], repeat=arity)), dtype=torch.float64)
    columns = [column.clone().requires_grad_() for column in points.T]
    values = operation(*columns)
    expected = torch.stack(torch.autograd.grad(values.sum(), columns, materialize_grads=True), 1).detach()
    defined = values.isfinite()
    found = torch.cat([part(points) for part in eg.derivative(operation(*leaves), leaves)], 1)
    np.testing.assert_allclose(found[defined], expected[defined], atol=1e-12)

    program = eg.trace(operation(*leaves), torch.full((1, arity), 0.3).double()).program()
    printed = [list(run(program, *point)[1].values()) for point in points[defined].tolist()]
    np.testing.assert_allclose(printed, expected[defined], atol=1e-12)


@pytest.mark.parametrize("f", TENSOR_CASES)
def test_tensor_derivatives_as_nodes_and_as_python(f):
    elsewhere = tensors(1)
    expected, value = torch.func.grad_and_value(f, (0, 1))(*elsewhere.values())
    t = eg.trace(f, tensors())
    found, adjoints = run(t.program(), *(x.numpy() for x in elsewhere.values()))
    assert found == pytest.approx(value.item())
    for node, name, gradient in zip(eg.derivative(t, ["W", "x"]), "Wx", expected, strict=True):
        assert np.shape(adjoints[name]) == gradient.shape
        np.testing.assert_allclose(adjoints[name], gradient, atol=1e-12)
        with torch.no_grad():
            for leaf in node.modules():
                if isinstance(leaf, eg.Var):
                    leaf.value.copy_(elsewhere[leaf.name])
        torch.testing.assert_close(node(), gradient, rtol=1e-7, atol=1e-12)


def test_ones_and_zeros_are_dropped_and_forward_nodes_are_shared():
    x1, x2 = eg.Var("x1", 2), eg.Var("x2", 5)
    y = eg.ln(x1) + x1 * x2 - eg.sin(x2)
    assert list(map(repr, eg.derivative(y, [x1, "x2"]))) == ["Plus(x2, Divide(1, x1))", "Minus(x1, Cos(x2))"]
    grown = eg.exp(x1 * x2)
    assert eg.derivative(grown + 0, x1).operands == (grown, x2)
    assert eg.derivative(x1 * x2, x1) is x2
    assert eg.derivative(eg.sin(grown), grown).operands == (grown,)


def test_derivatives_go_on_until_nothing_is_left():
    x = eg.Var("x", 2)
    y, values = x**3, []
    for _ in range(5):
        values.append(eg.trace(y := eg.derivative(y, x)).value)
    assert values == [12, 12, 6, 0, 0]


def test_200_steps_of_the_logistic_map_stay_small_and_right():
    x = eg.Var("x", 0.3)
    y = logistic(x, 200)
    d = eg.derivative(y, x)
    assert len(eg.trace(d).steps) <= 2.5 * len(eg.trace(y).steps)
    expected, value = 1.0, 0.3
    for _ in range(200):
        expected, value = expected * (4 - 8 * value), 4 * value * (1 - value)
    assert d().item() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_chain_of_any_one_operation_stays_within_five_times_its_size(name):
    leaves = [eg.Var(name, 0.5) for name in "abc"][: RULES[name].arity]
    chain = list(leaves)
    for _ in range(40):
        chain.append(getattr(eg, name)(*chain[-len(leaves) :]))
    beyond = {"erf": 6, "max": 9, "min": 9, "power": 16, "clamp": 20}  # as the manual lists them
    beyond |= dict.fromkeys(["clamp_min", "clamp_max", "masked_fill", "gelu", "silu", "leaky_relu", "logaddexp"], 8)
    beyond |= dict.fromkeys(["elu", "hardtanh", "atan2", "gelu_tanh"], 18)
    assert operations(eg.derivative(chain[-1], leaves[0])) <= beyond.get(name, 5) * 40


def test_a_deep_expression_needs_no_recursion():
    y = eg.Var("x", 0.3)
    for _ in range(1500):
        y = eg.sin(y)
    assert eg.derivative(y)().item() == pytest.approx(eg.trace(y).grad["x"])


def test_the_derivative_follows_its_leaves_and_can_be_trained_through():
    w = eg.Var("w", 2.0)
    slope = eg.derivative(eg.sin(w * eg.Input(0)), eg.Input(0))
    with torch.no_grad():
        w.value.fill_(3)
    slope(torch.tensor([[0.0], [1.0]], dtype=torch.float64)).sum().backward()
    assert w.value.grad.item() == pytest.approx(1 + math.cos(3) - 3 * math.sin(3))


def test_a_node_of_ones_own_is_seen_through():
    class Cube(eg.Node):
        def forward(self, x=None):
            return self.operands[0](x) ** 3

    x = eg.Var("x", 2)
    d = eg.derivative(Cube(eg.Input(0) * x), x)
    assert d(torch.tensor([[1.0], [2.0]]).double()).flatten().tolist() == [12, 96]


def test_a_tensor_expression_on_a_batch():
    w, batch = eg.Var("w", [1.0, -2.0]), torch.tensor([[1.0, 2.0], [3.0, 4.0]]).double()
    d = eg.derivative(((eg.Input() @ w) ** 2).sum(), w, at=batch)
    assert d(batch).tolist() == (2 * batch.T @ batch @ w.value).tolist()


def test_baydins_example_prints_as_table_3():
    lines = [line.strip() for line in eg.trace(BAYDIN, AT).program().source.splitlines()]
    assert lines[lines.index("# Backward") + 1 : -2] == [
        "v5_bar = 1.0",
        "v4_bar = v5_bar",
        "v3_bar = -v5_bar",
        "v1_bar = v4_bar",
        "v2_bar = v4_bar",
        "x2_bar = v3_bar * np.cos(x2)",
        "x1_bar = v2_bar * x2",
        "x2_bar = x2_bar + v2_bar * x1",
        "x1_bar = x1_bar + v1_bar / x1",
    ]


def test_any_name_stays_a_name_in_the_printed_function():
    names = ["lambda", "np", "x", "x_bar", "a b", "a.b", "1st", "θ", "'); print(1) #\n", "x²"]
    y = sum((number * eg.Var(name, 1) for number, name in enumerate(names[1:], 2)), eg.Var(names[0], 1))
    assert run(eg.trace(y).program(), *[1] * 10) == (55, dict(zip(names, range(1, 11), strict=True)))


@pytest.mark.parametrize(
    "formula", ["x - (x - 2)^2", "(-x)^2 - -x^2", "2^-x / (x/3)", "(x^2)^3 - (-2)^2 x", "x sin(pi/3) + e^x"]
)
def test_brackets_survive_printing(formula):
    t = eg.trace(formula, {"x": 0.7})
    value, adjoints = run(t.program(), 0.7)
    expected = sympy.lambdify(x := sympy.Symbol("x"), [f := eg.to_sympy(t), f.diff(x)])(0.7)
    assert [value, adjoints["x"]] == pytest.approx(expected)
    assert value == pytest.approx(t.value)


def test_seeds_unused_inputs_and_several_outputs_are_printed():
    t = eg.trace(lambda x, y, z: {"p": x * y, "q": x + 1}, {"x": 2, "y": 3, "z": [1, 2]}, seed={"p": 2, "q": 10})
    value, adjoints = run(t.program(["x", "z"]), 1, 5, [0, 0])
    assert (value, adjoints["x"], adjoints["z"].tolist(), len(adjoints)) == ({"p": 5, "q": 2}, 20, [0, 0], 2)


def test_the_graph_has_both_passes():
    source = eg.trace(BAYDIN, AT).program().graph().source
    assert all(text in source for text in ("v₅ = v₄ − v₃", "v₆ = cos v₀", "∂y/∂x₂", "1.716"))
    assert source.count("style=dashed") == 4


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda x: eg.derivative(x * eg.Var("y", 1)), "Name the input"),
        (lambda x: eg.derivative(x * x, x, at={"x": 5}), "trace it there"),
        (lambda x: eg.derivative(x * x, "z"), "no step named 'z'"),
        (lambda x: eg.derivative(x * x, eg.Var("x", 1)), "another leaf named x"),
        (lambda x: eg.derivative(eg.sin(x * x), x * x), "no step of the expression"),
        (lambda x: eg.derivative(x * eg.Var("v", [1, 2]), x), "jacobian"),
        (lambda x: eg.derivative(lambda x: WrongCube.apply(x, 3), at={"x": 1}), "WrongCube"),
        (lambda x: eg.trace(torch.lgamma, 2.0).program().source, "lgamma"),
        (lambda x: eg.trace(x).program().save("program.txt"), r"\.py"),
    ],
)
def test_refusals(call, says):
    with pytest.raises(eg.ExprgradError, match=says):
        call(eg.Var("x", 2))


def test_the_second_derivative_of_a_line_is_zero():
    assert eg.derivative(eg.derivative(3 * eg.Var("x", 2)))().item() == 0


def test_a_printed_program_keeps_the_axes_of_a_single_entry():
    scope = {}
    exec(eg.trace("sum(A @ B)", {"A": [[2]], "B": [[3, 4]]}).program().source, scope)
    value, gradient = scope["value_and_grad"]([[2]], [[3, 4]])
    assert (value, gradient["A"].tolist()) == (14, [[7]])
