"""How many samples a batch has. A wrong guess would scale every per-sample gradient, so in doubt this refuses."""

from collections.abc import Sequence

from torch.nn.utils.rnn import PackedSequence

from exprgrad.core.errors import ExprgradError
from exprgrad.watching.passes.latest import Latest
from exprgrad.watching.recording.loss_form import LossForm
from exprgrad.watching.recording.records import CallRecord, Forward


def _declared_size(record: CallRecord) -> int | None:
    """The batch size by a sequence layer's own layout. Its states and attention weights share that batch."""
    axis = record.layer.batch_axis
    if axis is None or not record.outputs:
        return None
    first = record.skeleton[0] if type(record.skeleton) is tuple else record.skeleton
    if isinstance(first, PackedSequence):
        return int(first.batch_sizes[0])
    shape = record.outputs[0][1].shape
    return shape[axis.dim] if len(shape) == axis.ndim else None


def _is_unbatched(forward: Forward) -> bool:
    """Whether the first layer that can tell has its units where the batch would be."""
    for record in forward.calls:
        if record.layer.unit_dim is not None and record.outputs:
            return record.layer.unit_dim == -len(record.outputs[0][1].shape)
    return False


def _doubt(record: CallRecord, forward: Forward) -> str | None:
    """Why the batch may not come first at a layer that does not say where it is."""
    if record.layer.batch_axis is not None or _is_unbatched(forward):
        return "the input seems to have no batch dimension"
    if forward.sequence_first:
        return f"{forward.sequence_first} puts the sequence first"
    first, second, *_ = (*forward.input_shape, None, None)
    if second in (None, first):
        return None
    for other in forward.calls:
        if _declared_size(other) == second:
            return f"{other.layer.spoken} takes dimension 1 of the model's input for the batch"
    return None


def doubt_about_mean(latest: Latest) -> str:
    """Why multiplying by the batch size may not undo the loss's mean. Empty if nothing speaks against it."""
    form, wrong = latest.loss_form or LossForm(), "so these may not be the gradients that each sample would get alone."
    if latest.is_uneven or form.class_weights:
        cause = "has class weights" if form.class_weights else "leaves parts of some samples out, as for padding"
        return (
            f"The loss {cause}. Its mean then divides by another number than the batch size, {wrong} Take each "
            "sample's own mean first and then the mean of those, and confirm that by passing batch_size=."
        )
    if form.divided:
        return (
            f"The loss was divided after its mean was taken, as for gradient accumulation, {wrong} "
            "Pass batch_size= the number of samples in all the micro-batches of a step together."
        )
    return ""


def batch_size_at(
    record: CallRecord, forward: Forward, shapes: Sequence[Sequence[int]], batch_dim: int | None, where: str
) -> int:
    """The batch size, read from `batch_dim` of the first of `shapes` that has one, or from the layer's layout."""
    size = _declared_size(record) if batch_dim is None else None
    possible = forward.input_shape[:2]
    if size is None and batch_dim is None:
        if doubt := _doubt(record, forward):
            raise ExprgradError(
                f"Which dimension is the batch at {where} is not known, since {doubt}. Pass batch_dim= or batch_size=."
            )
        batch_dim, possible = 0, possible[:1]
    if batch_dim is not None:
        size = next((shape[batch_dim] for shape in shapes if batch_dim < len(shape)), None)
    if size is None or (possible and size not in possible):
        found = f"A batch of {size} does not match the model's input" if size else f"There is no dimension {batch_dim}"
        raise ExprgradError(
            f"{found} at {where}, where the shape is {tuple(shapes[0])}. "
            "Pass batch_dim=, or batch_size= if the layer folds the batch into another dimension."
        )
    return size
