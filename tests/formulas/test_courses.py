"""Worked examples of public courses, in the notation that each uses. The published numbers are credited."""

import numpy as np
import pytest

import exprgrad as eg


def near(got, expected, decimals=3):
    np.testing.assert_allclose(got, expected, atol=0.51 * 10.0**-decimals, rtol=0)


def test_cs231n_sigmoid_neuron():
    at = {"x0": -1, "x1": -2, "w0": 2, "w1": -3, "w2": -3}
    t = eg.trace(r"f(w,x) = \frac{1}{1+e^{-(w_0x_0 + w_1x_1 + w_2)}}", at)
    assert list(t.grad) == ["w0", "w1", "w2", "x0", "x1"]
    near(list(t.grad.values()), [-0.20, -0.39, 0.20, 0.39, -0.59], 2)  # CS231n, optimization-2


def test_mazur_network():
    text = r"""
        net_{h1} = w_1 * i_1 + w_2 * i_2 + b_1 * 1
        net_{h2} = w_3 * i_1 + w_4 * i_2 + b_1 * 1
        out_{h1} = \frac{1}{1+e^{-net_{h1}}}
        out_{h2} = \frac{1}{1+e^{-net_{h2}}}
        net_{o1} = w_5 * out_{h1} + w_6 * out_{h2} + b_2 * 1
        net_{o2} = w_7 * out_{h1} + w_8 * out_{h2} + b_2 * 1
        out_{o1} = \frac{1}{1+e^{-net_{o1}}}
        out_{o2} = \frac{1}{1+e^{-net_{o2}}}
        E_{o1} = \frac{1}{2}(target_{o1} - out_{o1})^{2}
        E_{o2} = \frac{1}{2}(target_{o2} - out_{o2})^{2}
        E_{total} = E_{o1} + E_{o2}
    """
    at = {f"w{n}": w for n, w in enumerate([0.15, 0.2, 0.25, 0.3, 0.4, 0.45, 0.5, 0.55], 1)}
    t = eg.trace(text, at | {"i1": 0.05, "i2": 0.1, "b1": 0.35, "b2": 0.6, "target_o1": 0.01, "target_{o2}": 0.99})
    near([t.value, t.grad["w5"]], [0.298371109, 0.082167041], 9)  # Matt Mazur, A step by step backpropagation example
    assert sum(step.label is not None for step in t.steps) == 11 + len(t.grad) and not t.notes


def test_logistic_regression_with_a_penalty():
    text = "z = w^T x + b; p = σ(z); L = -(y ln p + (1-y) ln(1-p)); J = L + λ/2 ‖w‖²"
    t = eg.trace(text, {"w": [1, -2], "x": [0.5, 1], "b": 0.1, "y": 1, "λ": 0.1})
    near([t.value, *t.grad["w"]], [1.870, -0.301, -1.002])
    assert not t.notes


def test_understanding_deep_learning():
    text = r"""\begin{eqnarray}
        f_{0} &=& \beta_{0} + \omega_{0} x\nonumber\\
        h_{1} &=& \sin[f_{0}]\nonumber\\
        f_{1} &=& \beta_{1} + \omega_{1}h_{1}\nonumber\\
        h_{2} &=& \exp[f_{1}]\nonumber\\
        f_{2} &=& \beta_{2} + \omega_{2} h_{2}\nonumber\\
        h_{3} &=& \cos[f_{2}]\nonumber\\
        f_{3} &=& \beta_{3} + \omega_{3}h_{3}\nonumber\\
        l_i &=& (f_3-y)^2
    \end{eqnarray}"""
    plain = "f₀=β₀+ω₀x, h₁=sin f₀, f₁=β₁+ω₁h₁, h₂=exp f₁, f₂=β₂+ω₂h₂, h₃=cos f₂, f₃=β₃+ω₃h₃, l=(f₃−y)²"
    at = {f"beta{n}": x for n, x in enumerate([1, 2, -3, 0.4])} | {f"ω{n}": x for n, x in enumerate([0.1, -0.4, 2, 3])}
    for formula in (text, plain):
        near(eg.trace(formula, at | {"x": 2.3, "y": 2}).grad["ω0"], 5.246)  # Prince, notebook 7.1


def test_d2l_perceptron_with_a_penalty():
    text = r"""\mathbf{z} = \mathbf{W}^{(1)} \mathbf{x} \\ \mathbf{h} = \tanh(\mathbf{z}) \\
        \mathbf{o} = \mathbf{W}^{(2)} \mathbf{h} \\ L = \frac12 \|\mathbf{o} - y\|^2 \\
        s = \frac{\lambda}{2} \left(\|\mathbf{W}^{(1)}\|_F^2 + \|\mathbf{W}^{(2)}\|_F^2\right) \\ J = L + s"""
    first, second, x, y = np.array([[1, 2], [3, -4]]) / 5, np.array([[2, 1], [0, 3.0]]), np.array([1, 0.5]), [1, 0]
    t = eg.trace(text, {"W^{(1)}": first, "W2": second, "x": x, "y": y, "lambda": 0.1})
    h = np.tanh(first @ x)
    near(t.grad["W2"], np.outer(second @ h - y, h) + 0.1 * second, 12)
    near(t.grad["W^{(1)}"], np.outer(second.T @ (second @ h - y) * (1 - h * h), x) + 0.1 * first, 12)


@pytest.mark.parametrize(
    ("steps", "x"),
    [
        ("h₁=tanh(w h₀+u x₁); h₂=tanh(w h₁+u x₂); h₃=tanh(w h₂+u x₃)", {"x1": 1, "x2": 2, "x3": -1}),
        ("hₜ=tanh(w hₜ₋₁+u xₜ)", {"x1": 1, "x2": 2, "x3": -1}),
        (r"a_t = w h_{t-1} + u x_t \\ h_t = \tanh(a_t)", {"x": [1, 2, -1]}),
    ],
)
def test_backpropagation_through_time(steps, x):
    t = eg.trace(f"{steps}; L=(h₃−y)²/2", {"w": 0.8, "u": 0.5, "h0": 0.1, "y": 1, **x})
    near([use.contribution for use in t["w"].uses], [-0.673, -0.066, -0.007])
    near(t["h_1"].value, np.tanh(0.58))


def test_a_shared_kernel_and_a_repeated_index():
    image = np.arange(9.0).reshape(3, 3)
    t = eg.trace("Y = conv2d(X, K)", {"X": image, "K": [[0, 1], [2, 3]]}, seed=[[1, 2], [3, 4]])
    near([t.value, t.grad["K"]], [[[19, 25], [37, 43]], [[27, 37], [57, 67]]])  # d2l, conv-layer, for Y
    for text in ("C[ix]", "C[[0, 2, 0]]"):
        near(eg.trace(text, {"C": image, "ix": [0, 2, 0]}, seed=1).grad["C"][:, 0], [2, 0, 1])


@pytest.mark.parametrize(
    "text",
    [
        r"\mu = mean(x); d = x - \mu; \sigma^2 = mean(d^2); \hat{x} = d/\sqrt{\sigma^2 + \epsilon}; y = γ\hat{x} + β",
        "μ = Σx/3, d = x−μ, σ² = Σd²/3, x̂ = d/√(σ²+ε), y = γx̂+β",
        r"""\mu_B \leftarrow \frac{1}{3}\sum_{i=1}^m x_i \\ \sigma^2_B \leftarrow \frac{1}{3}\sum_{i=1}^m (x_i - \mu_B)^2 \\
        \hat{x}_i \leftarrow \frac{x_i - \mu_B}{\sqrt{\sigma_B^2 + \epsilon}} \\ y_i \leftarrow \gamma\hat{x}_i + \beta""",  # noqa: E501
    ],
)
def test_batch_norm(text):
    t = eg.trace(text, {"x": [1, 2, 6], "gamma": 2, "beta": 0, "epsilon": 1e-5}, seed=[1, 0, 2])
    near(t.grad["x"], [0.529, -0.661, 0.132])
    assert t["x̂"].shape == (3,) and not t.notes


def test_sums_with_an_index():
    at = {"y": [0, 1, 0], "p": [0.2, 0.5, 0.3]}
    t = eg.trace(r"-\sum_i y_i \log p_i", at)
    assert [step.op for step in t.steps[2:]] == ["ln", "multiply", "sum", "negate"]
    near(t.grad["p"], [0, -2, 0])
    at = {f"{name}_{n}": n * scale for name, scale in (("o", 3), ("y", 1)) for n in (1, 2, 3, 4)}
    t = eg.trace(r"\sum_{t=1}^3 (o_t - y_t)^2", at)
    assert (t.value, t.grad["o_3"], t.grad["o_4"]) == (4 + 16 + 36, 12, 0)


def test_bishops_network_stays_in_vectors():
    text = r"""a_j = \sum_{i=0}^{D} w_{ji}^{(1)} x_i \\ z_j = \tanh(a_j) \\ y_k = \sum_{j=0}^{M} w_{kj}^{(2)} z_j \\
        E_n = \frac{1}{2} \sum_{k=1}^{K} (y_k - t_k)^2"""
    first, second, x, target = np.array([[1, 2, -3], [4, -5, 6]]) / 10, np.array([[0.7, -0.8]]), [1, 0.5, -1], [1]
    t = eg.trace(text, {"w^{(1)}": first, "w^{(2)}": second, "x": x, "t": target}, grain="line")
    assert [step.name for step in t.steps if step.operands] == ["a", "z", "y", "E_n"]
    z = np.tanh(first @ x)
    hidden_errors = (1 - z**2) * (second.T @ (second @ z - target))
    np.testing.assert_allclose(t.grad["w^{(1)}"], np.outer(hidden_errors, x))


W, X, B = np.array([[1.0, 2], [3, 5]]), np.array([1.0, -2]), np.array([0.5, 7])


@pytest.mark.parametrize(
    ("text", "expected", "is_one_product"),
    [
        (r"a_j = \sum_i W_{ji} x_i + b_j", W @ X + B, True),
        (r"a_j = b_j + \sum_i W_{ij} x_i", W.T @ X + B, True),
        (r"a_j = \sum_i x_i W_{ij}", W.T @ X, True),
        (r"a_j = Σ_i W_ji*x_i^2", W @ X**2, True),
        (r"a_j = b_j \tanh(\sum_i W_{j,i} \cdot (x_i - b_i)/9)", B * np.tanh(W @ (X - B) / 9), True),
        (r"a_j = \sum_i W_{ji}^2 x_i", W**2 @ X, False),
        (r"a_j = \sum_i W_{ji}/x_i", W @ (1 / X), False),
        (r"a_j = \sum_i W_{ji} x_i b_j", W @ X * B, False),
        (r"a_j = \sum_i W_{ji} x_i j", W @ X * [1, 2], False),
        (r"a_j = \prod_i W_{ji} x_i", (W * X).prod(1), False),
        (r"a_j = \sum_i W_{ji} x_i; a_1 - a_2", (W @ X) @ [1, -1], False),
        (r"a_j = b_j + \sum_k b_k \sum_j (b_j \sum_i W_{ji} x_i)", B + B.sum() * (B @ W @ X), False),
    ],
)
def test_a_layer_with_indices(text, expected, is_one_product):
    t = eg.trace(text, {"W": W, "x": X, "b": B}, seed=1)
    np.testing.assert_allclose(t.value, expected)
    assert ("matmul" in [step.op for step in t.steps]) == is_one_product


@pytest.mark.parametrize("h", [[1], [1, 2]])
def test_vectors_in_a_list_are_told_how_to_join(h):
    at = {"W": np.ones((2, len(h) + 2)), "h": h, "x": [3, 4]}
    with pytest.raises(eg.ExprgradError, match=r"write \[h; x\]"):
        eg.trace(r"\sigma(W \cdot [h, x])", at, seed=1)
    assert eg.trace("W [h; x]", at, seed=1).value[0] == sum(h) + 7


def test_the_note_on_a_list_of_vectors_quotes_it():
    assert eg.trace("sum([h, x] + 1)", {"h": [1, 2], "x": [3, 4]}).notes[0].startswith("[h, x] is read as the rows")


def test_polar_coordinates_get_no_note_about_matlab():
    assert eg.trace("[r cos(t), r sin(t)]", {"r": 2, "t": 1}, seed=1).notes == []
    assert "MATLAB" in eg.trace("[r t, r]", {"r": 2, "t": 1}, seed=1).notes[0]
