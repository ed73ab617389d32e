"""The gradient at each time step of nn.RNN, LSTM and GRU.

Their steps run inside one operation, so no hook sees the hidden state. But the gradient of the input at a step is
that of the step's gates times a fixed matrix, and so it grows and fades with it.
"""

from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from exprgrad.watching.model.layers import WatchedLayer
from exprgrad.watching.recording.forcing import can_force
from exprgrad.watching.recording.hooks import Wiring, can_alias
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.containers import replaced
from exprgrad.watching.tensors.measures import is_measurable, norms_along


def hookable(layer: WatchedLayer, sequence: Any, wiring: Wiring, *, trains: bool) -> tuple[Any, Tensor | None]:
    """The sequence to give the layer, and the tensor in it that will get a gradient, if one can."""
    data = sequence.data if isinstance(sequence, PackedSequence) else sequence
    if not isinstance(data, Tensor) or not is_measurable(data) or data.ndim < 2:
        return sequence, None
    # A layer that trains builds its graph anyway, and only PyTorch's own kernel sees what it is given here.
    is_unseen = trains and not internals.forward_hooks(layer.module)
    if data.grad_fn is None and is_unseen and (can_alias(data) or can_force(data)):
        data = wiring.alias(data if data.requires_grad else data.detach().requires_grad_())
        sequence = replaced(sequence, lambda _: data)
    return sequence, None if data.grad_fn is None else data


def layout_of(layer: WatchedLayer, sequence: Any) -> Tensor | int:
    """The dimension of time, or a packed sequence's number of rows at each step."""
    if isinstance(sequence, PackedSequence):
        return sequence.batch_sizes
    return 1 if layer.module.batch_first and sequence.ndim == 3 else 0


def norms_by_step(gradient: Tensor, layout: Tensor | int) -> Tensor:
    if isinstance(layout, int):
        return norms_along(gradient, layout)
    rows = norms_along(gradient, 0)
    steps = layout.new_ones(len(layout)).cumsum(0).sub(1).repeat_interleave(layout).to(rows.device)
    return rows.new_zeros(len(layout)).index_add_(0, steps, rows.square()).sqrt()
