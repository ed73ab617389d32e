"""Calls of every tensor rule: its name, a function of PyTorch, and the shapes of that function's operands."""

import torch
from torch.nn import functional as F


def assigned(a, b, key):
    a = a.clone()
    a[key] = b
    return a


MASK = torch.tensor([[True, False, True], [False, False, True]])
CLASSES = torch.tensor([2, 0])
CASES = [
    *(
        ("matmul", torch.matmul, shapes)
        for shapes in [
            [(2, 3), (3, 4)], [(2, 3), (3,)], [(3,), (3, 4)], [(3,), (3,)], [(5, 2, 3), (3, 4)], [(3,), (5, 3, 2)],
            [(5, 2, 3), (3,)], [(2, 1, 2, 3), (4, 3, 2)], [(1, 3), (3, 1)],
        ]
    ),
    ("matmul", torch.dot, [(3,), (3,)]),
    ("outer", torch.outer, [(2,), (3,)]),
    *(("linear", F.linear, [x, (2, 3), (2,)]) for x in [(3,), (4, 3), (5, 4, 3)]),
    ("linear", F.linear, [(4, 3), (1, 3)]),
    ("linear", F.linear, [(4, 3), (3,)]),
    *(
        (name, lambda a, name=name, options=options: getattr(torch, name)(a, **options), [(2, 3, 4)])
        for name in ("sum", "mean", "logsumexp")
        for options in [{"dim": 0}, {"dim": -1, "keepdim": True}, {"dim": (0, 2)}]
    ),
    ("sum", torch.sum, [(2, 3)]),
    ("mean", torch.mean, [(2, 3)]),
    ("norm", torch.linalg.norm, [(2, 3)]),
    ("norm", lambda a: (a * 0).norm(), [(3,)]),
    *((name, lambda a, name=name, dim=dim: getattr(F, name)(a, dim), [(2, 3)])
      for name in ("softmax", "log_softmax") for dim in (0, -1)),
    *(
        case
        for reduction in ("mean", "sum", "none")
        for case in [
            ("cross_entropy", lambda a, r=reduction: F.cross_entropy(a, CLASSES, reduction=r), [(2, 3)]),
            ("cross_entropy", lambda a, b, r=reduction: F.cross_entropy(a, b, reduction=r), [(2, 3), (2, 3)]),
            ("cross_entropy", lambda a, r=reduction: F.cross_entropy(a, CLASSES * 51 - 100, reduction=r), [(2, 3)]),
            ("cross_entropy", lambda a, r=reduction: F.cross_entropy(a, MASK.long(), reduction=r), [(2, 4, 3)]),
            ("cross_entropy", lambda a, b, r=reduction: F.cross_entropy(a, b, reduction=r), [(2, 4, 3), (2, 4, 3)]),
            ("mse_loss", lambda a, b, r=reduction: F.mse_loss(a, b, reduction=r), [(2, 3), (2, 3)]),
        ]
    ),
    ("cross_entropy", lambda a: F.cross_entropy(a, torch.tensor(1)), [(3,)]),
    ("cross_entropy", lambda a, b: F.cross_entropy(a, b.softmax(-1)), [(2, 3), (2, 3)]),
    ("transpose", lambda a: a.T, [(2, 3)]),
    ("transpose", lambda a: a.mT, [(4, 2, 3)]),
    ("transpose", lambda a: a.transpose(0, 2), [(4, 2, 3)]),
    ("permute", lambda a: a.permute(2, 0, -2), [(4, 2, 3)]),
    ("reshape", lambda a: a.view(3, -1), [(2, 3)]),
    ("reshape", lambda a: a.unsqueeze(1), [(2, 3)]),
    ("broadcast", lambda a: a.expand(4, 2, 3), [(2, 1)]),
    ("cat", lambda a, b: torch.cat([a, b, a], -1), [(2, 3), (2, 1)]),
    ("cat", lambda a: torch.cat([a.new_empty(0), a], 1), [(2, 3)]),
    ("stack", lambda a, b: torch.stack((a, b), dim=1), [(2, 3), (2, 3)]),
    *(
        ("index", lambda a, key=key: a[key], [(2, 3)])
        for key in [0, (1, 2), (..., slice(1, None)), (None, 1), [1, 1, 0], MASK, (torch.arange(2), CLASSES)]
    ),
    ("assign", lambda a, b: assigned(a, b, 1), [(2, 3), (3,)]),
    ("assign", lambda a, b: assigned(a, b, MASK), [(2, 3), ()]),
    ("assign", lambda a, b: assigned(a, b, (..., slice(2))), [(2, 3), (2, 1)]),
    *(
        (name, lambda a, name=name, options=options: getattr(torch, name)(a, **options), [(2, 3, 2)])
        for name in ("amax", "amin", "var", "std")
        for options in [{}, {"dim": 1}, {"dim": (0, -1), "keepdim": True}]
    ),
    ("amax", lambda a: torch.cat([a, a]).amax(0), [(2, 3)]),
    ("max_entry", torch.max, [(2, 3)]),
    ("max_entry", lambda a: torch.cat([a, a]).max(), [(2, 3)]),
    ("max_entry", lambda a: a.max(1, keepdim=True).values, [(2, 3)]),
    ("max_entry", lambda a: torch.max(torch.cat([a, a]), dim=0)[0], [(2, 3)]),
    ("min_entry", torch.min, [(2, 3)]),
    ("min_entry", lambda a: a.min(0).values, [(2, 3)]),
    ("var", lambda a: a.var(0, unbiased=False), [(3, 2)]),
    ("std", lambda a: a.std(False), [(3, 2)]),
    *(("norm", lambda a, p=p: a.norm(p), [(2, 3)]) for p in (1, 3, torch.inf)),
    *(("norm", lambda a, p=p: torch.linalg.norm(a, p, -1), [(2, 3)]) for p in (None, 1, 2)),
    ("flip", lambda a: a.flip(0, 2), [(2, 3, 2)]),
    ("pad", lambda a: F.pad(a, (1, 2, 0, 1), value=3), [(2, 3)]),
    ("pad", lambda a: F.pad(a, (-1, 2)), [(2, 3)]),
    *(("pad", lambda a, m=m: F.pad(a, (2, 1, 1, 0), m), [(1, 2, 3)]) for m in ("reflect", "replicate", "circular")),
    ("repeat", lambda a: a.repeat(2, 1, 3), [(2, 3)]),
    ("repeat", lambda a: a.tile((2,)), [(2, 3)]),
    ("tril", torch.tril, [(2, 3, 3)]),
    ("triu", lambda a: a.triu(1), [(2, 3)]),
    *(("diag", lambda a, k=k: a.diag(k), [shape]) for k in (0, -1) for shape in [(3,), (3, 3), (2, 4)]),
    ("conv1d", F.conv1d, [(2, 3, 5), (4, 3, 2), (4,)]),
    ("conv2d", F.conv2d, [(1, 1, 3, 3), (1, 1, 2, 2)]),
    ("conv2d", lambda a, b, c: F.conv2d(a, b, c, stride=(2, 3), padding=1), [(2, 2, 5, 4), (3, 2, 2, 3), (3,)]),
    ("conv2d", lambda a, b: F.conv2d(a, b, padding=(3, 0), dilation=2, groups=2), [(4, 3, 5), (6, 2, 2, 2)]),
    ("conv2d", lambda a, b: F.conv2d(a, b, padding="same"), [(2, 1, 4, 4), (2, 1, 3, 3)]),
    ("conv3d", F.conv3d, [(2, 3, 3, 3), (2, 2, 2, 1, 2)]),
]  # fmt: skip
