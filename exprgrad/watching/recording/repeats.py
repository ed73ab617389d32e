"""One tensor passed as several arguments, as in attention(x, x, x). Each is to get its own share of the gradient.

Most layers are handed aliases. But one that asks `query is key` would then take another path, and round otherwise.
PyTorch's own attention does, so there the shares are worked out from the gradient at its projections.
"""

import dis
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from exprgrad.watching.model.layers import WatchedLayer
from exprgrad.watching.recording.hooks import Share, Uses
from exprgrad.watching.recording.loss import operation
from exprgrad.watching.recording.records import GradientProbe
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.internals import Edge

ROLES = {"0": 0, "1": 1, "2": 2, "query": 0, "key": 1, "value": 2}


def is_attention(layer: WatchedLayer) -> bool:
    return isinstance(layer.module, nn.MultiheadAttention) and layer.batch_axis is not None


def takes_aliases(layer: WatchedLayer) -> bool:
    if layer.batch_axis is not None:  # one of PyTorch's sequence layers
        return not is_attention(layer)
    owners = (owner for module in layer.module.modules() for owner in (module, *type(module).__mro__))
    members = (x for owner in owners if owner is not nn.Module for x in vars(owner).values())
    return not any(_compares_objects(member.__code__) for member in members if isinstance(member, FunctionType))


@cache
def _compares_objects(code: Any) -> bool:
    """Whether it has an `is` other than `is None`, or calls the function of PyTorch's that has."""
    pairs = pairwise(dis.get_instructions(code))
    has_is = any(now.opname == "IS_OP" and before.opname != "LOAD_CONST" for before, now in pairs)
    return has_is or "multi_head_attention_forward" in code.co_names


class Projections(NamedTuple):
    """The uses of one tensor in a call of nn.MultiheadAttention."""

    attention: Any
    probes: dict[int, GradientProbe]  # by role: 0 for the query, 1 for the key and 2 for the value

    def shares(self, edge: Edge, nodes: Any, uses: Uses) -> Iterator[Share]:
        """It is projected for each role in turn, perhaps for several in one product."""
        products, waiting = set(), [edge]
        for used in waiting:
            for node, _ in uses.get(used, ()):
                if internals.node_number(node) in nodes and operation(node) in ("Addmm", "Mm", "Bmm", "Linear"):
                    products.add(node)
                elif internals.node_number(node) in nodes:
                    waiting.append((node, 0))
        width, in_turn = self.attention.embed_dim, sorted(products, key=internals.node_number)
        places = [(node, at) for node in in_turn for at in range(0, internals.result_shape(node)[-1], width)]
        for role, (node, at) in zip(sorted(self.probes), places, strict=False):
            yield node, self.probes[role], partial(self._share, role, slice(at, at + width))

    @torch.no_grad()
    def _share(self, role: int, columns: slice, sent: Any, received: Any) -> Tensor | None:
        layer, shape, gradient = self.attention, self.probes[role].shape, received[0]
        packed, apart = layer.in_proj_weight, (layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight)
        weight = apart[role] if packed is None else packed.chunk(3)[role]
        if gradient is None:
            return None
        share = gradient[..., columns].to(weight.dtype) @ weight
        is_turned = layer.batch_first and len(shape) == 3  # inside, the sequence comes first
        return share.reshape(shape[1], shape[0], -1).transpose(0, 1) if is_turned else share.reshape(shape)
