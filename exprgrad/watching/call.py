"""One call of one layer, as users read it."""

import warnings
from typing import Any

from torch import Tensor

from exprgrad.core.errors import ExprgradError, check_choice, check_count, listed
from exprgrad.watching.nested import replaced
from exprgrad.watching.records import CallRecord, Forward, Probe, Settings

_UNUSED = "no gradient reached it through this call: the call does not use it, or a detach() cuts the graph"


class Call:
    """The tensors of one call in one backward pass. They are copies, and later passes leave them alone."""

    def __init__(
        self, record: CallRecord, index: int, forward: Forward, gradients: dict[Probe, Tensor], settings: Settings
    ) -> None:
        self.name = record.layer.name
        self.index = index
        self._settings = settings
        self._why_not = record.why_not
        self._skeleton = record.skeleton
        self._outputs = [probe for _, probe in record.outputs]
        self._inputs = list(record.inputs)
        probes = [*self._outputs, *(probe for _, probe in self._inputs)]
        self._gradients = {probe: gradients[probe] for probe in probes if probe in gradients}
        self._batch_norms = forward.batch_norms
        self._model_input_shape = forward.input_shape

    def __repr__(self) -> str:
        return f"<Call {self._label}>"

    @property
    def _label(self) -> str:
        return f"{self.name or '(model)'}[{self.index}]"

    def _require(self, quantity: str) -> None:
        if not self._settings.keep_tensors:
            raise ExprgradError(
                f'keep="stats" keeps no tensors, so there is no {quantity} to read. '
                'Read the table or the history, or watch with keep="tensors".'
            )
        if quantity not in self._settings.quantities:
            raise ExprgradError(f"{quantity} was not recorded. Add {quantity!r} to record= in watch().")

    @property
    def output(self) -> Any:
        """The output as the call returned it, whatever overwrote it later."""
        self._require("output")
        if not self._outputs:
            raise ExprgradError(f"The output of {self._label} was not recorded: {self._why_not}.")
        return replaced(self._skeleton, lambda probe: probe and probe.activation.copy)

    @property
    def output_grad(self) -> Any:
        """The gradient of the output, in the same tuple or dict. A part that got none is None."""
        self._require("output_grad")
        if not any(probe in self._gradients for probe in self._outputs):
            raise ExprgradError(f"The output of {self._label} has no gradient: {self._why_not}.")
        return replaced(self._skeleton, self._gradients.get)

    @property
    def input_grads(self) -> tuple[Tensor | None, ...]:
        """What reached each tensor argument through this call alone, or None for one that got nothing."""
        self._require("input_grad")
        if not self._inputs and not self._outputs:
            raise ExprgradError(f"The inputs of {self._label} have no gradient: {self._why_not}.")
        return tuple(self._gradients.get(probe) for _, probe in self._inputs)

    @property
    def input_grad(self) -> Tensor:
        """What reached the first tensor argument through this call alone."""
        gradients = self.input_grads
        if not gradients:
            raise ExprgradError(f"{self._label} was called with no tensor. Read output_grad instead.")
        if gradients[0] is None:
            probe = self._inputs[0][1]
            reached = any(output in self._gradients for output in self._outputs)
            reason = probe if isinstance(probe, str) else _UNUSED if reached else self._why_not
            raise ExprgradError(f"The first input of {self._label} has no gradient: {reason}.")
        return gradients[0]

    def per_sample(
        self,
        of: str = "input_grad",
        *,
        reduction: str = "mean",
        batch_dim: int = 0,
        batch_size: int | None = None,
    ) -> Any:
        """The gradient that each sample would get alone: a mean loss divided it by the batch size."""
        check_choice("of", of, ("input_grad", "output_grad"))
        check_choice("reduction", reduction, ("mean", "sum"))
        check_count("batch_dim", batch_dim)
        if batch_size is not None:
            check_count("batch_size", batch_size, least=1)
        gradients = getattr(self, of)
        if self._batch_norms:
            warnings.warn(
                f"Samples interact in {listed(self._batch_norms)}, where "
                "BatchNorm uses the batch's statistics, so these are not the gradients that each would get "
                "alone. Call model.eval() first, and let BatchNorm track running statistics.",
                stacklevel=2,
            )

        def undone(gradient: Tensor | None) -> Tensor | None:
            if gradient is None or reduction == "sum":
                return gradient
            return gradient * (batch_size or self._batch_size(gradient, batch_dim))

        return replaced(gradients, undone)

    def _batch_size(self, gradient: Tensor, batch_dim: int) -> int:
        model_input = self._model_input_shape
        if batch_dim < gradient.ndim and (not model_input or gradient.shape[batch_dim] in model_input[:2]):
            return gradient.shape[batch_dim]
        raise ExprgradError(
            f"Dimension {batch_dim} of a gradient of shape {tuple(gradient.shape)} at {self._label} is not "
            "the batch. Pass batch_dim=, or batch_size= if the layer folds the batch into another dimension."
        )
