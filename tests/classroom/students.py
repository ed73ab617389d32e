"""Simulated students. They share no code with the marker or the generator.

A student reads the steps as a sheet shows them (an operation and its operands) and does ordinary
backpropagation with `math` and textbook derivatives, except for one bad habit.
"""

import math
import random
from collections import defaultdict

HABITS = (
    "overwrite",
    "too-early",
    "one-use",
    "sign",
    "swapped",
    "no-upstream",
    "input-for-output",
    "degrees",
    "log-base",
    "losing-side",
)


def logistic(x):
    return 1 / (1 + math.exp(-x))


FUNCTIONS = {
    "plus": lambda x, y: x + y,
    "minus": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "power": lambda x, n: x**n,
    "negate": lambda x: -x,
    "relu": lambda x: max(x, 0),
    "ln": math.log,
    "sigmoid": logistic,
    **{"max": max, "min": min, "abs": abs},
    **{name: getattr(math, name) for name in ("exp", "log2", "log10", "sqrt", "sin", "cos", "tanh")},
}


def slopes(op, args, result, keep):
    """As in a textbook. `keep` rounds what a student would jot down on the way."""
    x, y = args[0], args[-1]
    return {
        "plus": lambda: [1, 1],
        "minus": lambda: [1, -1],
        "multiply": lambda: [y, x],
        "divide": lambda: [1 / y, -x / keep(y * y)],
        "power": lambda: [y * keep(x ** (y - 1)), 0],
        "negate": lambda: [-1],
        "exp": lambda: [result],
        "ln": lambda: [1 / x],
        "log2": lambda: [1 / keep(x * keep(math.log(2)))],
        "log10": lambda: [1 / keep(x * keep(math.log(10)))],
        "sqrt": lambda: [1 / (2 * result)],
        "sin": lambda: [math.cos(x)],
        "cos": lambda: [-math.sin(x)],
        "tanh": lambda: [1 - keep(result * result)],
        "sigmoid": lambda: [result * (1 - result)],
        "relu": lambda: [float(x > 0)],
        "abs": lambda: [math.copysign(1, x)],
        "max": lambda: [float(x > y), float(y > x)],
        "min": lambda: [float(x < y), float(y < x)],
    }[op]()


class Student:
    """`style` says what is rounded: "cells", "everything" on the way too, or only the "display" of a calculator.

    Others round "at random", "cut" numbers short, keep `decimals` + 1 "significant" digits, work on "paper" with a
    digit more than they hand in, or "jot" two decimals on the way however many they write.
    """

    def __init__(self, trace, habit=None, decimals=2, style="cells", seed=0, always=None):
        self.steps, self.habit, self.decimals, self.style = trace.steps, habit, decimals, style
        self.random = random.Random(seed)
        self.always = self.random.random() < 0.5 if always is None else always  # or else just once
        self.readers = defaultdict(list)
        for at, step in enumerate(self.steps):
            for slot, operand in enumerate(step.operands):
                if isinstance(operand, int):
                    self.readers[operand].append((at, slot))
        self.other_base = self.random.choice([2, 10])
        self.passes_twice, self.keeps_last = self.random.random() < 0.5, self.random.random() < 0.5
        self.minds_digits = False  # generated exercises have no small numbers
        self.slip = None  # a cell, and a number to add to it or a function that spoils it
        self.places = set()
        self.values = [step.value for step in self.steps]
        chances = self.chances()
        self.places = set(chances if self.always or not chances else [self.random.choice(chances)])

    def chances(self):
        """Where on this sheet the habit can strike: a step, or an operand of a step."""
        steps = self.steps
        edges = [edge for readers in self.readers.values() for edge in readers]
        forks = [at for at, readers in self.readers.items() if len({reader for reader, _ in readers}) > 1]

        def of(*ops):
            return [(at, slot) for at, slot in edges if steps[at].op in ops]

        def slope(at, slot):
            return slopes(steps[at].op, self.arguments(at), steps[at].value, float)[slot]

        def is_twice(at):
            return len(steps[at].operands) == 2 and steps[at].operands[0] == steps[at].operands[1]

        return {
            None: [],
            "overwrite": forks,
            "too-early": [at for at in forks if steps[at].operands],
            "one-use": [(at, 1) for at in range(len(steps)) if is_twice(at)],
            "sign": [edge for edge in edges if slope(*edge) < 0],
            "swapped": [at for at, slot in of("multiply") if not is_twice(at)],
            "no-upstream": [(at, slot) for at, slot in edges if abs(steps[at].adjoint) != 1 and slope(at, slot)],
            "input-for-output": of("exp", "tanh", "sigmoid", "sqrt"),
            "degrees": [at for at, _ in of("sin", "cos")],
            "log-base": [at for at, _ in of("ln", "log2", "log10")],
            "losing-side": [edge for edge in of("relu", "max", "min") if not slope(*edge)],
        }[self.habit]

    def errs(self, habit, place):
        return self.habit == habit and place in self.places

    def write(self, number, decimals=None):
        """As the sheet asks: a small number keeps two significant digits."""
        if (decimals := decimals or self.decimals) is None:
            return number
        if self.style == "significant":
            return float(f"{number:.{decimals + 1 + (abs(number) >= 99)}g}") if abs(number) < 9999 else round(number)
        if self.minds_digits and 0 < abs(number) < 10 ** (1 - decimals):
            decimals = 1 - math.floor(math.log10(abs(number)))
        return (
            math.trunc(round(number * 10**decimals, 6)) / 10**decimals
            if self.style == "cut"
            else round(number, decimals)
        )

    def jot(self, number):
        if self.style in ("everything", "cut", "significant"):
            return self.write(number)
        if self.style == "at random":
            return self.random.choice([number, self.write(number), self.write(number, self.decimals + 1)])
        return self.write(number, 2) if self.style == "jot" else self.on_paper(number)

    def on_paper(self, number):
        return self.write(number, self.decimals + 1) if self.style == "paper" else number

    def carry(self, cell, number, answers):
        if self.slip and self.slip[0] == cell:
            number = self.slip[1](number) if callable(self.slip[1]) else number + self.slip[1]
        number = self.on_paper(number)
        answers[cell] = self.write(number)
        keeps_more = self.style in ("display", "paper") or (self.style == "at random" and self.random.random() < 0.5)
        return number if keeps_more else answers[cell]

    def arguments(self, at):
        return [self.values[x] if isinstance(x, int) else x.value for x in self.steps[at].operands]

    def base(self, at):
        return self.other_base if self.steps[at].op == "ln" else math.e

    def value(self, at):
        op, args = self.steps[at].op, self.arguments(at)
        if self.errs("degrees", at):
            return FUNCTIONS[op](math.radians(args[0]))
        if self.errs("log-base", at):
            return math.log(args[0], self.base(at))
        if op == "sigmoid":
            return 1 / (1 + self.jot(math.exp(-args[0])))
        return FUNCTIONS[op](*args)

    def message(self, at, slot, upstream):
        """What step `at` sends back to one operand."""
        op, args, result = self.steps[at].op, self.arguments(at), self.values[at]
        if self.errs("degrees", at):
            args = [math.radians(args[0])]
        if self.errs("swapped", at):
            args = args[::-1]
        if self.errs("input-for-output", (at, slot)):
            result = args[0]
        slope = slopes(op, args, result, self.jot)[slot]
        if self.errs("log-base", at):
            slope = 1 / (args[0] * math.log(self.base(at)))
        if self.errs("sign", (at, slot)):
            slope = abs(slope)
        if self.errs("losing-side", (at, slot)):
            slope = 1
        if self.errs("no-upstream", (at, slot)):
            upstream = 1
        message = upstream * self.jot(slope)
        return message if self.style == "jot" else self.jot(message)

    def answers(self):
        """The filled-in sheet. ArithmeticError or ValueError means that the student got stuck, as on ln(−1)."""
        answers = {}
        for at, step in enumerate(self.steps):
            if step.operands:
                self.values[at] = self.carry(step.name, self.value(at), answers)
        inbox = defaultdict(list, {len(self.steps) - 1: [1.0]})
        for at in reversed(range(len(self.steps))):
            step, arrived = self.steps[at], inbox[at]
            adjoint = sum(arrived)
            if self.errs("overwrite", at):
                adjoint = arrived[-1 if self.keeps_last else 0]
            passed = adjoint = self.carry(f"{step.name}_bar", adjoint, answers)
            if self.errs("too-early", at):
                passed = self.jot(arrived[0]) + adjoint * self.passes_twice
            for slot, operand in enumerate(step.operands):
                if isinstance(operand, int) and not self.errs("one-use", (at, slot)):
                    inbox[operand].append(self.message(at, slot, passed))
        return answers


def _everywhere(answer):
    return lambda key, draw: dict.fromkeys(key, answer)


def _forward_only(answer):
    return lambda key, draw: {cell: answer if "bar" in cell else round(x, 2) for cell, x in key.items()}


def _guessing(guess):
    return lambda key, draw: {cell: guess(draw) for cell in key}


# Students who do no work, or none going back. Each fills in a sheet, given its key and a source of chance.
IDLERS = {
    **{f"{answer} everywhere": _everywhere(answer) for answer in (math.nan, math.inf, 0, 1, 0.02)},
    **{f"forward pass, then {answer}": _forward_only(answer) for answer in (0, 1)},
    "guesses 0, 1 or -1": _guessing(lambda draw: draw.choice([0, 1, -1])),
    "guesses tiny numbers": _guessing(lambda draw: round(draw.uniform(0, 0.02), 3)),
    "guesses from -5 to 5": _guessing(lambda draw: round(draw.uniform(-5, 5), 2)),
}
