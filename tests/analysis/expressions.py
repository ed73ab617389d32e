"""Seeded random expressions, each built three times over: from nodes, in sympy and in PyTorch."""

import random

import sympy
import torch

import exprgrad as eg

BAYDIN = "ln(x1) + x1*x2 - sin(x2)"
AT = {"x1": 2, "x2": 5}
NAMES = ("a", "b", "c")
SYMBOLS = sympy.symbols(NAMES)

# Each is defined and smooth everywhere. `m` is exprgrad, sympy or torch.
PIECES = [
    lambda m, p, q: p + q,
    lambda m, p, q: p - q,
    lambda m, p, q: p * q,
    lambda m, p, q: -p * 2 + q,
    lambda m, p, q: p / (1 + q**2),
    lambda m, p, q: 1 / (2 + m.cos(p)) - q,
    lambda m, p, q: m.sin(p) * q,
    lambda m, p, q: m.tanh(p) ** 3,
    lambda m, p, q: m.exp(-m.atan(p)),
    lambda m, p, q: (m.ln if m is eg else m.log)(1 + p * p),
    lambda m, p, q: m.sqrt(2 + m.sin(p - q)),
    lambda m, p, q: (2 + m.sin(p)) ** m.cos(q),
    lambda m, p, q: m.acos(m.sin(p) / 2),
    lambda m, p, q: m.erf(p) - 2 ** m.sin(q),
]


class Random:
    def __init__(self, seed, size=5):
        rng = random.Random(seed)
        self.at = {name: rng.uniform(-1.5, 1.5) for name in NAMES}
        self.plan = [(rng.choice(PIECES), rng.randrange(-2, 0), rng.randrange(3 + step)) for step in range(size)]
        self.leaves = [eg.Var(name, value) for name, value in self.at.items()]
        self.point = torch.tensor(list(self.at.values()), dtype=torch.float64)

    def values(self, m, inputs):
        made = list(inputs)
        for piece, left, right in self.plan:
            made.append(piece(m, made[left], made[right]))
        return made[-1] + made[-2] + made[0] * made[1] * made[2], made[-2] * made[0]

    def node(self):
        return self.values(eg, self.leaves)[0]

    def symbolic(self):
        return self.values(sympy, SYMBOLS)[0]

    def number(self, expression):
        return float(expression.xreplace({s: sympy.Float(self.at[s.name], 30) for s in SYMBOLS}))

    def function(self, a, b, c):
        return self.values(torch, (a, b, c))[0]


def logistic(x, steps):
    for _ in range(steps):
        x = 4 * x * (1 - x)
    return x


class WrongCube(torch.autograd.Function):
    """Its backward has the factor `ctx.factor` for 3."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x**3

    @staticmethod
    def backward(ctx, adjoint):
        return adjoint * ctx.factor * ctx.saved_tensors[0] ** 2, None


def _tensor_cases():
    f = torch.nn.functional

    def written(W, x):
        h = W.clone()
        h[0] = x * x
        return (h * h).sum()

    return [
        lambda W, x: (torch.tanh(W @ x) ** 2).sum() + x.sum(),
        lambda W, x: (x * W).mean(0).norm() * (W.T @ W).sin().mean(),
        lambda W, x: f.cross_entropy(W * x, torch.tensor([2, 0])),
        lambda W, x: f.cross_entropy(W, f.softmax(W * x, -1), reduction="sum"),
        lambda W, x: f.mse_loss(f.linear(x, W, x[:2]), torch.tensor([1.0, -1.0]).double()),
        lambda W, x: f.linear(W, W).sigmoid().logsumexp(0).sum() * x[torch.tensor([0, 0, 2])].exp().sum(),
        lambda W, x: f.log_softmax(torch.cat([W, x[None]]), 0)[1:, ::2].sum() ** 2,
        lambda W, x: (torch.stack([x, W[1]], 1).permute(1, 0).reshape(6) ** 3).sum(),
        lambda W, x: torch.where(W > 0, W * x, x**2).clamp(-0.5, 0.9).sum() + torch.outer(x, x).relu().sum(),
        lambda W, x: (f.softplus(x @ x) * W[0, :1] / x[1:2]).sum() + (W / x.abs()).sum(1, keepdim=True).cos().sum(),
        written,
    ]


TENSOR_CASES = _tensor_cases()


def tensors(seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: torch.randn(shape, generator=generator, dtype=torch.float64)
        for name, shape in (("W", (2, 3)), ("x", (3,)))
    }
