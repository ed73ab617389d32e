"""Networks as courses write them. The tests give each source's published numbers."""

import torch

# Matt Mazur, "A Step by Step Backpropagation Example" (2015)
MAZUR = """
net_h1 = w1*i1 + w2*i2 + b1;          out_h1 = 1/(1 + exp(-net_h1))
net_h2 = w3*i1 + w4*i2 + b1;          out_h2 = 1/(1 + exp(-net_h2))
net_o1 = w5*out_h1 + w6*out_h2 + b2;  out_o1 = 1/(1 + exp(-net_o1))
net_o2 = w7*out_h1 + w8*out_h2 + b2;  out_o2 = 1/(1 + exp(-net_o2))
E_o1 = (t1 - out_o1)^2/2;  E_o2 = (t2 - out_o2)^2/2;  E = E_o1 + E_o2
"""
MAZUR_DATA = {"i1": 0.05, "i2": 0.1, "b1": 0.35, "b2": 0.6, "t1": 0.01, "t2": 0.99}
MAZUR_AT = {f"w{n}": w for n, w in enumerate([0.15, 0.2, 0.25, 0.3, 0.4, 0.45, 0.5, 0.55], 1)} | MAZUR_DATA

LOGISTIC = "z = w^T x + b; L = -(y*ln(σ(z)) + (1 - y)*ln(1 - σ(z))); J = L + (λ/2) ‖w‖²"
LOGISTIC_AT = {"w": [1, -2], "x": [0.5, 1], "b": 0.1, "y": 1, "λ": 0.1}

# Prince, "Understanding Deep Learning", notebook 7.1
PRINCE = (
    "f0 = β0 + ω0 x; h1 = sin(f0); f1 = β1 + ω1 h1; h2 = exp(f1); f2 = β2 + ω2 h2; h3 = cos(f2); f3 = β3 + ω3 h3; "
    "l = (f3 - y)^2"
)
PRINCE_AT = {"β0": 1, "β1": 2, "β2": -3, "β3": 0.4, "ω0": 0.1, "ω1": -0.4, "ω2": 2, "ω3": 3, "x": 2.3, "y": 2}

RECURRENT = "h1 = tanh(w h0 + u x1); h2 = tanh(w h1 + u x2); h3 = tanh(w h2 + u x3); L = (h3 - y)^2/2"
RECURRENT_AT = {"w": 0.8, "u": 0.5, "h0": 0.1, "x1": 1, "x2": 2, "x3": -1, "y": 1}

NORM = "μ = mean(x); d = x - μ; s = mean(d^2); n = d/sqrt(s + ε); y = γ n + β"
NORM_AT = {"x": [1, 2, 6], "γ": 2, "β": 0, "ε": 1e-5}


def character_model(table, W1, b1, gain, shift, W2, b2, context, targets):
    """An embedding, a hidden layer with its batch norm by hand, and a softmax by hand, in 20 named lines."""
    n = len(context)
    rows = table[context]
    joined = rows.view(n, -1)
    linear = joined @ W1 + b1
    centre = linear.sum(0, keepdim=True) / n
    offset = linear - centre
    squares = offset**2
    spread = squares.sum(0, keepdim=True) / (n - 1)
    inverse = (spread + 1e-5) ** -0.5
    standard = offset * inverse
    scaled = gain * standard + shift
    hidden = torch.tanh(scaled)
    logits = hidden @ W2 + b2
    top = logits.max(1, keepdim=True).values
    lowered = logits - top
    weights = lowered.exp()
    total = weights.sum(1, keepdim=True)
    share = total**-1
    probs = weights * share
    logs = probs.log()
    loss = -logs[range(n), targets].mean()
    return loss


def character_values(dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    shapes = {"table": (5, 2), "W1": (6, 3), "b1": (3,), "gain": (1, 3), "shift": (1, 3), "W2": (3, 5), "b2": (5,)}
    at = {name: torch.randn(shape, generator=generator, dtype=dtype) for name, shape in shapes.items()}
    return at | {"context": torch.randint(5, (4, 3), generator=generator), "targets": torch.tensor([4, 0, 3, 0])}
