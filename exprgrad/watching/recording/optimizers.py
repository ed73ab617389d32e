"""Hooks on either side of `optimizer.step()`."""

import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from exprgrad.core.errors import ExprgradError
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.measures import dense, local


def optimizers_in(given: Any) -> list[Optimizer]:
    """One or several, without the wrappers that Accelerate and Lightning put round them."""
    found = []
    for optimizer in given if isinstance(given, list | tuple) and given else [given]:
        while isinstance(optimizer, Optimizer) and isinstance(getattr(optimizer, "optimizer", None), Optimizer):
            optimizer = optimizer.optimizer  # type: ignore[attr-defined]
        if not isinstance(optimizer, Optimizer):
            kind = type(optimizer).__name__
            hint = " Pass a trainer as trainer=." if "Trainer" in kind else ""
            raise ExprgradError(f"optimizer must be a torch.optim.Optimizer or a list of them, not a {kind}.{hint}")
        found.append(optimizer)
    return list(dict.fromkeys(found))


def with_subclasses(base: type) -> list[type]:
    kinds = [base]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return kinds


def all_optimizers() -> list[Optimizer]:
    """Those that exist, whether or not they have stepped. It takes some hundredths of a second."""
    referrers = gc.get_referrers(*with_subclasses(Optimizer))
    return [x for x in referrers if issubclass(type(x), Optimizer) and vars(x).get("param_groups")]


def parameters_of(optimizers: Iterable[Optimizer]) -> dict[int, Tensor]:
    return {id(p): p for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]}


class StepHooks:
    """Calls `before` when an optimizer has its gradients and is about to move the weights, and then `after`."""

    def __init__(self, before: Callable[[Optimizer], None], after: Callable[[Optimizer], None]) -> None:
        self._before, self._after = before, after
        self.is_trying = False  # other weights within one step, as L-BFGS does
        self._handles: dict[Optimizer, list[RemovableHandle]] = {}

    @property
    def optimizers(self) -> list[Optimizer]:
        return list(self._handles)

    def attach(self, optimizer: Optimizer) -> None:
        handles = self._handles.setdefault(optimizer, [])
        handles.append(optimizer.register_step_pre_hook(self._step_called))
        handles.append(optimizer.register_step_post_hook(self._step_returned))

    def detach(self) -> None:
        while self._handles:
            for handle in self._handles.popitem()[1]:
                handle.remove()

    @internals.never_compiled(callees=True)
    def _step_called(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            return self._before(optimizer)

        # L-BFGS and Lightning run the forward and backward passes inside the step.
        has_run = False

        def announcing(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_run
            self.is_trying, has_run = has_run, True
            try:
                loss = closure(*args, **kwargs)
            finally:
                self.is_trying = False
            self._before(optimizer)
            return loss

        if len(args) > 1:
            return (args[0], announcing, *args[2:]), kwargs
        return args, {**kwargs, "closure": announcing}

    @internals.never_compiled(callees=True)
    def _step_returned(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        self._after(optimizer)


class Leftover:
    """Follows one gradient after an optimizer's step, to see whether anything clears it before the next."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.is_cleared = False
        self.remember()

    def remember(self) -> None:
        """As a step or a backward pass has left it."""
        if (grad := self.parameter.grad) is None:
            self.is_cleared = True
        else:
            self._grad, self._version = weakref.ref(grad), internals.version_of(grad)

    def look(self) -> None:
        """At the start of a backward pass."""
        grad = self.parameter.grad
        self.is_cleared = (
            self.is_cleared
            or grad is None
            or grad is not self._grad()
            or internals.version_of(grad) != self._version
            or not dense(local(grad)).any()  # a change through `.data` is not counted
        )
