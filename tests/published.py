"""Worked examples from the literature: each with its source, the figures printed there, and exact values."""

from typing import NamedTuple


class Example(NamedTuple):
    source: str
    formula: str
    at: dict
    printed: dict
    value: float
    grad: dict


EXAMPLES = {
    "baydin_tables_2_3": Example(
        "Baydin et al. 2018, Tables 2 and 3",
        "ln(x1) + x1*x2 - sin(x2)",
        {"x1": 2, "x2": 5},
        {"value": "11.652", "x1": "5.5", "x2": "1.716"},
        11.6520714552231,
        {"x1": 5.5, "x2": 1.71633781453677},
    ),
    "baydin_logistic_map": Example(
        "Baydin et al. 2018, Table 1 and Figure 3",
        "l2 = 4*x*(1 - x); l3 = 4*l2*(1 - l2); l4 = 4*l3*(1 - l3)",
        {"x": 0.2},
        {},
        0.28901376,
        {"x": 9.0660864},
    ),
    "cs231n_add_mul": Example(
        "CS231n notes, first circuit",
        "q = x + y; f = q*z",
        {"x": -2, "y": 5, "z": -4},
        {"value": "-12", "x": "-4", "y": "-4", "z": "3"},
        -12.0,
        {"x": -4.0, "y": -4.0, "z": 3.0},
    ),
    "cs231n_sigmoid_neuron": Example(
        "CS231n notes, sigmoid neuron",
        "1/(1 + exp(-(w0*x0 + w1*x1 + w2)))",
        {"w0": 2, "x0": -1, "w1": -3, "x1": -2, "w2": -3},
        {"value": "0.73", "w0": "-0.20", "x0": "0.39", "w1": "-0.39", "x1": "-0.59", "w2": "0.20"},
        0.731058578630005,
        {
            "w0": -0.196611933241482,
            "x0": 0.393223866482964,
            "w1": -0.393223866482964,
            "x1": -0.589835799724446,
            "w2": 0.196611933241482,
        },
    ),
    "cs231n_max_gate": Example(
        "CS231n notes, add/mul/max circuit",
        "2*(x*y + max(z, w))",
        {"x": 3, "y": -4, "z": 2, "w": -1},
        {"value": "-20.00", "x": "-8.00", "y": "6.00", "z": "2.00", "w": "0.00"},
        -20.0,
        {"x": -8.0, "y": 6.0, "z": 2.0, "w": 0.0},
    ),
    "olah": Example(
        "Olah, Calculus on Computational Graphs",
        "c = a + b; d = b + 1; e = c*d",
        {"a": 2, "b": 1},
        {"value": "6", "a": "2", "b": "5"},
        6.0,
        {"a": 2.0, "b": 5.0},
    ),
    "micrograd_readme": Example(
        "micrograd README",
        "c = a + b; d = a*b + b**3; c = c + (c + 1); c = c + (1 + c + (-a)); "
        "d = d + (d*2 + relu(b + a)); d = d + (3*d + relu(b - a)); "
        "e = c - d; f = e**2; g = f/2.0; g = g + 10.0/f",
        {"a": -4, "b": 2},
        {"value": "24.7041", "a": "138.8338", "b": "645.5773"},
        24.7040816326531,
        {"a": 138.833819241982, "b": 645.577259475219},
    ),
    "karpathy_lecture_first_graph": Example(
        "Karpathy, micrograd lecture, first graph",
        "e = a*b; d = e + c; L = d*f",
        {"a": 2, "b": -3, "c": 10, "f": -2},
        {"value": "-8.0000", "a": "6.0000", "b": "-4.0000", "c": "-2.0000", "f": "4.0000"},
        -8.0,
        {"a": 6.0, "b": -4.0, "c": -2.0, "f": 4.0},
    ),
    "karpathy_hackers_guide": Example(
        "Karpathy, Hacker's guide to Neural Networks, single neuron",
        "sigmoid(a*x + b*y + c)",
        {"a": 1, "b": 2, "c": -3, "x": -1, "y": 3},
        {"value": "0.8808", "a": "-0.105", "b": "0.315", "c": "0.105", "x": "0.105", "y": "0.210"},
        0.880797077977882,
        {
            "a": -0.104993585403507,
            "b": 0.31498075621052,
            "c": 0.104993585403507,
            "x": 0.104993585403507,
            "y": 0.209987170807013,
        },
    ),
    "rufflewind": Example(
        "Rufflewind, reverse-mode AD (code accompanying the post)",
        "x*y + sin(x)",
        {"x": 0.5, "y": 4.2},
        {"value": "2.579425538604203"},
        2.5794255386042,
        {"x": 5.07758256189037, "y": 0.5},
    ),
    "jurafsky_martin": Example(
        "Jurafsky & Martin, SLP 3rd ed. draft, Figs 6.15-6.17 (quoted second-hand)",
        "d = 2*b; e = a + d; L = c*e",
        {"a": 3, "b": 1, "c": -2},
        {"value": "-10", "a": "-2", "b": "-4", "c": "5"},
        -10.0,
        {"a": -2.0, "b": -4.0, "c": 5.0},
    ),
    "griewank_walther": Example(
        "Griewank & Walther, Evaluating Derivatives, introductory example (quoted second-hand)",
        "r = x1/x2; d = r - exp(x2); y = (sin(r) + d)*d",
        {"x1": 1.5, "x2": 0.5},
        {"value": "2.017", "x1": "3.0118", "x2": "-13.7239"},
        2.0166466694282,
        {"x1": 3.01184332767391, "x2": -13.7239615093141},
    ),
}
