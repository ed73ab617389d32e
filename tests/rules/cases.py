"""Calls of every tensor rule: its name, a function of PyTorch, and the shapes of that function's operands."""

from functools import partial

import torch
from torch.nn import functional as F


def assigned(a, b, key):
    a = a.clone()
    a[key] = b
    return a


def multi_head(x, y, weight, bias, out_weight, out_bias, p=0.0, result=0, need_weights=False, **options):
    arguments = (x, y, y, 4, 2, weight, bias, None, None, False, p, out_weight, out_bias)
    return F.multi_head_attention_forward(*arguments, need_weights=need_weights, **options)[result]


ROWS = torch.tensor([0, 2, 0])
WEIGHTS = torch.tensor([0.5, 2, 1.5], dtype=torch.float64)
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
    ("max_pool1d", lambda a: F.max_pool1d(a, 3, 2, 1), [(2, 6)]),
    ("max_pool2d", lambda a: F.max_pool2d(a, 2, 1), [(1, 3, 3)]),
    ("max_pool2d", lambda a: F.max_pool2d(a.relu(), (2, 3), None, 1, (2, 1), ceil_mode=True), [(2, 2, 4, 5)]),
    ("max_pool2d", lambda a: F.max_pool2d(a, 2, return_indices=True)[0], [(1, 4, 5)]),
    ("avg_pool1d", lambda a: F.avg_pool1d(a, 2), [(2, 5)]),
    ("avg_pool2d", lambda a: F.avg_pool2d(a, 3, 2, 1, ceil_mode=True), [(2, 1, 4, 6)]),
    ("avg_pool2d", lambda a: F.avg_pool2d(a, 2, padding=1, count_include_pad=False), [(1, 3, 4)]),
    ("avg_pool2d", lambda a: F.avg_pool2d(a, 2, divisor_override=3), [(1, 3, 4)]),
    ("adaptive_avg_pool1d", lambda a: F.adaptive_avg_pool1d(a, 1), [(2, 5)]),
    ("adaptive_avg_pool2d", lambda a: F.adaptive_avg_pool2d(a, (3, None)), [(2, 5, 2)]),
    ("prod", torch.prod, [(2, 3)]),
    ("prod", lambda a: a.prod(1), [(2, 3, 2)]),
    ("prod", lambda a: (a - a.detach() * MASK).prod(-1, keepdim=True), [(2, 3)]),
    ("cumsum", lambda a: a.cumsum(0), [(4,)]),
    ("cumsum", lambda a: a.cumsum(-2), [(2, 3, 2)]),
    ("embedding", lambda a: F.embedding(ROWS, a), [(3, 2)]),
    ("embedding", lambda a: F.embedding(ROWS[None], a, padding_idx=-1), [(3, 2)]),
    ("index_select", lambda a: a.index_select(-1, ROWS), [(2, 3)]),
    ("gather", lambda a: a.gather(1, ROWS.expand(2, 3)), [(2, 3)]),
    ("gather", lambda a: torch.gather(a, dim=0, index=ROWS[:, None]), [(3, 2)]),
    ("index", lambda a: a[0, :, [1, 0]], [(2, 3, 4)]),
    ("index", lambda a: a[:, [1, 0], ..., [1, 1]], [(3, 2, 4)]),
    ("index", lambda a: a[None, None], [(2, 3)]),
    ("index", lambda a: a.select(-1, 1).narrow(1, -2, 2), [(2, 3, 2)]),
    ("assign", lambda a, b: assigned(a, b, (0, slice(None), [1, 0])), [(2, 3, 4), (3, 2)]),
    ("permute", lambda a: a.movedim(0, -1), [(2, 3, 4)]),
    ("dropout", lambda a: F.dropout(a.relu(), 0.3), [(3, 4)]),
    ("dropout", lambda a: F.dropout(a * 1, 0.5, inplace=True), [(3, 4)]),
    ("dropout", lambda a: F.dropout2d(a, 0.5), [(2, 3, 2, 2)]),
    ("dropout", lambda a: F.dropout1d(a, 0.5), [(4, 2)]),
    ("layer_norm", lambda a, b, c: F.layer_norm(a, (3,), b, c), [(2, 3), (3,), (3,)]),
    ("layer_norm", lambda a, b: F.layer_norm(a, (2, 3), b, eps=0.1), [(2, 2, 3), (2, 3)]),
    ("layer_norm", lambda a: F.layer_norm(a, [4]), [(4,)]),
    ("rms_norm", lambda a, b: F.rms_norm(a, (3,), b), [(2, 3), (3,)]),
    ("batch_norm", lambda a, b, c: F.batch_norm(a, None, None, b, c, training=True), [(4, 2), (2,), (2,)]),
    ("batch_norm", lambda a, b: F.batch_norm(a, None, None, b, training=True, eps=0.1), [(2, 3, 2, 2), (3,)]),
    ("batch_norm", lambda a, b, c: F.batch_norm(a, -ROWS.double(), ROWS.double() + 1, b, c), [(2, 3, 2), (3,), (3,)]),
    *(
        ("scaled_dot_product_attention", partial(F.scaled_dot_product_attention, **options), shapes)
        for options, shapes in [
            ({}, [(2, 2), (2, 2), (2, 2)]),
            ({"is_causal": True, "scale": 0.3}, [(2, 3, 4), (2, 3, 4), (2, 3, 2)]),
            ({"attn_mask": MASK}, [(2, 2, 4), (1, 3, 4), (3, 2)]),
            ({"attn_mask": MASK & MASK[:, :1]}, [(2, 4), (3, 4), (3, 2)]),
            ({}, [(2, 2, 4), (2, 3, 4), (2, 3, 2), (2, 3)]),
            ({"dropout_p": 0.4}, [(2, 2, 4), (2, 3, 4), (2, 3, 2)]),
        ]
    ),
    *(
        ("multi_head_attention_forward", partial(multi_head, **options), [x, y, (12, 4), (12,), (4, 4), (4,)])
        for options, x, y in [
            ({}, (2, 2, 4), (3, 2, 4)),
            ({"p": 0.3, "key_padding_mask": torch.where(MASK, 0, -torch.inf).double()}, (2, 2, 4), (3, 2, 4)),
            ({"need_weights": True, "attn_mask": MASK.double()}, (2, 4), (3, 4)),
            ({"need_weights": True, "result": 1, "p": 0.3}, (2, 2, 4), (3, 2, 4)),
            ({"need_weights": True, "result": 1, "average_attn_weights": False}, (2, 4), (3, 4)),
            ({"attn_mask": torch.zeros(2, 3).double(), "is_causal": True}, (2, 1, 4), (3, 1, 4)),
        ]
    ),
    *(
        (function.__name__, partial(function, reduction=reduction), [(2, 3), (2, 3)])
        for reduction in ("mean", "none")
        for function in (F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.binary_cross_entropy_with_logits)
    ),
    ("smooth_l1_loss", partial(F.smooth_l1_loss, beta=0.5, reduction="sum"), [(2, 3), (2, 3)]),
    ("huber_loss", partial(F.huber_loss, delta=0.5), [(2, 3), (2, 3)]),
    ("binary_cross_entropy", lambda a: F.binary_cross_entropy(a.sigmoid(), MASK.double(), WEIGHTS), [(2, 3)]),
    ("binary_cross_entropy_with_logits", partial(F.binary_cross_entropy_with_logits, pos_weight=WEIGHTS), [(2, 3)] * 2),
    ("kl_div", lambda a, b: F.kl_div(a, b.exp(), reduction="batchmean"), [(2, 3), (3,)]),
    ("kl_div", partial(F.kl_div, reduction="none", log_target=True), [(2, 3), (2, 3)]),
    ("nll_loss", lambda a: F.nll_loss(a, CLASSES), [(2, 3)]),
    ("nll_loss", lambda a: F.nll_loss(a, ROWS, WEIGHTS, ignore_index=2), [(3, 3)]),
    ("nll_loss", lambda a: F.nll_loss(a, MASK.long(), WEIGHTS, reduction="none"), [(2, 3, 3)]),
    ("cross_entropy", lambda a: F.cross_entropy(a, ROWS, WEIGHTS, ignore_index=2, label_smoothing=0.1), [(3, 3)]),
    ("cross_entropy", lambda a: F.cross_entropy(a, CLASSES, label_smoothing=0.2), [(2, 3)]),
    ("cross_entropy", partial(F.cross_entropy, weight=WEIGHTS, label_smoothing=0.1), [(2, 3, 2), (2, 3, 2)]),
    ("addmm", torch.addmm, [(4,), (2, 3), (3, 4)]),
    ("addmm", partial(torch.baddbmm, beta=0.5, alpha=-2), [(2, 1, 1), (2, 2, 3), (2, 3, 4)]),
    *(
        ("einsum", partial(torch.einsum, equation), shapes)
        for equation, shapes in [
            ("ij,jk->ik", [(2, 3), (3, 4)]), ("bhqd, bhkd", [(2, 2, 3, 2), (2, 2, 1, 2)]), ("ii,j->i", [(3, 3), (2,)]),
            ("...ij,...j->...i", [(2, 1, 3, 2), (4, 1)]), ("i,ij,j", [(2,), (2, 3), (3,)]), ("ii", [(2, 2)]),
        ]
    ),
    ("trace", torch.trace, [(2, 3)]),
    ("inv", torch.linalg.inv, [(2, 3, 3)]),
    ("inv", torch.inverse, [(2, 2)]),
    ("det", torch.det, [(3, 3)]),
    ("det", torch.linalg.det, [(2, 2, 2)]),
    ("logdet", lambda a: torch.logdet(a @ a.T), [(2, 3)]),
    *(
        ("solve", torch.linalg.solve, shapes)
        for shapes in [[(3, 3), (3,)], [(3, 3), (3, 2)], [(2, 3, 3), (2, 3)], [(2, 3, 3), (3,)], [(3, 3), (2, 3, 2)]]
    ),
    ("conv3d", F.conv3d, [(2, 3, 3, 3), (2, 2, 2, 1, 2)]),
]  # fmt: skip
