"""Sheets that several tests use, with answers from the published tables."""

from functools import cache

import exprgrad as eg

# Tables 2 and 3 of Baydin et al. (2018)
PAPER = {
    **{"v1": 0.693, "v2": 10, "v3": -0.959, "v4": 10.693, "v5": 11.652},
    **{"v5_bar": 1, "v4_bar": 1, "v3_bar": -1, "v2_bar": 1, "v1_bar": 1, "v-1_bar": 5.5, "v0_bar": 1.716},
}


@cache
def baydin():
    return eg.trace("ln(x1) + x1*x2 - sin(x2)", at={"x1": 2, "x2": 5})


def found(sheet, answers):
    return [(mistake.cell, mistake.kind) for mistake in sheet.mark(answers).mistakes]


def as_csv(answers, delimiter=","):
    return "".join(f"{cell}{delimiter}{answer}\n" for cell, answer in [("cell", "answer"), *answers.items()])
