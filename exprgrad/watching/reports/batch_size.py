"""How many samples a batch has. A wrong guess would scale every per-sample gradient, so in doubt this refuses."""

import math
from collections.abc import Sequence

from torch.nn.utils.rnn import PackedSequence

from exprgrad.core.errors import ExprgradError
from exprgrad.watching.passes.latest import Latest
from exprgrad.watching.recording.loss import Term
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


def reduction_over(size: int, terms: Sequence[Term] | None, is_uneven: bool) -> str | None:
    """ "mean" or "sum", if every term of the loss plainly treats a batch of this size so."""
    found = {_reduction(term, size, is_uneven) for term in terms or ()}
    return found.pop() if len(found) == 1 else None


def _reduction(term: Term, size: int, is_uneven: bool) -> str | None:
    over_batch = [x for x in term.reductions if x.entries % size == 0]
    # In x.mean(0).sum() on a square, either may be the batch's.
    if not over_batch or any(x.rows == size and x.is_mean != over_batch[0].is_mean for x in over_batch):
        return None
    if over_batch[0].is_mean:
        return None if math.isnan(term.factor) else "mean"
    if is_uneven and term.is_divided:  # by the number of tokens
        return "mean"
    # A sum may be halved, as squared errors are, or made a mean by hand.
    meanings = [("sum", 1), ("sum", 0.5), ("mean", 1 / size)]
    fitting = {meaning for meaning, factor in meanings if math.isclose(abs(term.factor), factor, rel_tol=1e-5)}
    return fitting.pop() if len(fitting) == 1 else None


def doubt_about_mean(latest: Latest) -> str:
    """Why multiplying by the batch size may not undo the loss's mean. Empty if nothing speaks against it."""
    terms, wrong = latest.terms or (), "so these may not be the gradients that each sample would get alone."
    if (is_weighted := any(term.class_weights for term in terms)) or latest.is_uneven:
        cause = "has class weights" if is_weighted else "leaves parts of some samples out, as for padding"
        return (
            f"The loss {cause}. Its mean then divides by another number than the batch size, {wrong} Take each "
            "sample's own mean first and then the mean of those, and confirm that by passing batch_size=."
        )
    means = (term for term in terms if term.reductions and term.reductions[0].is_mean)
    if any(term.is_divided or (len(terms) == 1 and abs(term.factor) not in (1, 0.5)) for term in means):
        return (
            f"The loss was scaled after its mean was taken, as for gradient accumulation, {wrong} "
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
