"""Mistakes in the code: an optimizer that does not do its work, a layer that nothing trains, an unsuitable loss."""

from collections.abc import Iterator

from exprgrad.core.errors import listed
from exprgrad.watching.model.layers import spoken
from exprgrad.watching.passes.log import Log

_STEPS_OF_TURNS = 16  # within which networks that are trained in turn have each had one
_STEPS_UNMOVED = 5
_STEPS_IN_A_ROW = 3
_MOST_OVERFLOWS = 30  # a GradScaler halves its factor at each, from 2¹⁶

_LOGIT_LOSSES = {"softmax": "cross_entropy or log_softmax", "sigmoid": "binary_cross_entropy_with_logits"}


def findings(log: Log) -> list[str]:
    return [*_of_the_optimizer(log), *_of_the_model(log)]


def _of_the_optimizer(log: Log) -> Iterator[str]:
    changes = [summary.change for summary in log.summaries if summary.change is not None and summary.change.positions]
    if len(changes) >= _STEPS_UNMOVED and all(c.clipped_norm > 0 and not c.changes.any() for c in changes):
        yield (
            f"Not learning: in {len(changes):,} steps the optimizer has changed no weight, though there were "
            "gradients. The learning rate is zero, or so small that the updates are lost in rounding."
        )
    stepped = [summary for summary in log.summaries if summary.change is not None][-_STEPS_IN_A_ROW:]
    if len(stepped) == _STEPS_IN_A_ROW and all(s.grad_norm and s.change and not s.change.clipped_norm for s in stepped):
        yield (
            "Not learning: backward() left gradients, but they were gone by the optimizer's step. "
            "Call zero_grad() before backward(), and not after it."
        )
    if len(log.not_zeroed) >= _STEPS_IN_A_ROW:
        yield (
            f"Gradients pile up: up to step {log.not_zeroed[-1]}, nothing cleared them between one step and the "
            "next. Call optimizer.zero_grad()."
        )
    if log.overflows >= _MOST_OVERFLOWS:
        yield (
            f"Not learning: the scaled gradients were not finite in the last {log.overflows:,} passes, so GradScaler "
            "skips every step. Look for a NaN or an infinity in the targets and the loss."
        )


def _of_the_model(log: Log) -> Iterator[str]:
    if names := cut_off(log):
        yield (
            f"Cut off: no gradient reached {listed(names, most=4)}, whose parameters are not frozen. "
            "A detach() or torch.no_grad() cuts the graph, or the loss does not use the result."
        )
    if log.strays:
        yield (
            f"Not registered: gradients reach {listed(log.strays, most=4)}, but model.parameters() leaves out what "
            "is kept in a plain list or dict, so an optimizer made from it skips that. Use nn.ModuleList."
        )
    if log.left_out:
        yield (
            f"Not trained: the optimizer does not hold {listed(log.left_out, most=4)}, and holds parameters that are "
            "not in the model. Replace a layer before making the optimizer, and not after it."
        )
    if twice := log.applied_twice:
        yield (
            f"{twice.capitalize()} twice: the result of a {twice} goes into {_LOGIT_LOSSES[twice]}, which applies "
            f"its own. That flattens the gradient and keeps the loss high. Give the loss the values before the {twice}."
        )


def cut_off(log: Log) -> list[str]:
    """The trainable layers that get no gradient, as each stands in a sentence."""
    return [said for said in log.cut_off if not _takes_turns(log, said)]


def _takes_turns(log: Log, said: str) -> bool:
    """Whether a layer gets a gradient in some passes, as a GAN's generator does, and did not just stop getting one."""
    is_reached = []
    for summary in log.recent(_STEPS_OF_TURNS):
        names = {call[0] for call in summary.calls if spoken(call[0], call[2]) == said}
        gradients = (site for site in summary.sites if site[1] is not None and site[2] != "output")
        is_reached.append(any(site[0] in names for site in gradients))
    missed, reached = is_reached.count(False), is_reached.count(True)
    has_stopped = is_reached == sorted(is_reached) and max(missed, reached) >= _STEPS_OF_TURNS // 2
    return reached > 0 and not has_stopped
