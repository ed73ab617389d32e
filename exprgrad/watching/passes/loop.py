"""What the training loop does with the gradients. Its optimizers are found through PyTorch's global step hooks."""

import weakref
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn, strided
from torch.compiler import is_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from exprgrad.watching.model.layers import stray_tensors
from exprgrad.watching.passes.log import IdleSteps, Log
from exprgrad.watching.recording.forward import ForwardRecorder
from exprgrad.watching.recording.lines import running_line
from exprgrad.watching.recording.optimizers import Leftover, all_optimizers, parameters_of
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.measures import local

_SAMPLED = 256  # entries of each parameter
_MOST_LOST = 0.8  # of the updates, in a step that is sound
_PATIENCE = 3  # steps, or gradients that are thrown away
_PATIENCE_FOR_A_TURN = 20  # while another optimizer steps, as a critic's does


def _sample(tensor: Tensor) -> Tensor:
    flat = local(tensor.detach()).reshape(-1)
    return flat[:: len(flat) // _SAMPLED | 1].clone()


class _Habits:
    """Of one optimizer. Its steps are looked at closely only until one is sound."""

    def __init__(self) -> None:
        self.holds: Iterable[int] = ()
        self.is_sound = False
        self.faults: Counter[str] = Counter()
        self.rate = 0.0
        self.passes = 0  # of the watch's, when it last stepped
        self.before: list[tuple[Tensor, Tensor, Tensor | None]] = []  # a parameter, a sample of it and of its gradient
        self.leftover: Leftover | None = None  # after its latest step
        self.not_zeroed: tuple[int, ...] = ()


class Loop:
    def __init__(self, recorder: ForwardRecorder, log: Log) -> None:
        self._recorder, self._log = recorder, log
        self._seen: weakref.WeakKeyDictionary[Optimizer, _Habits] = weakref.WeakKeyDictionary()
        self.held: set[int] = set()  # by the optimizers that have stepped
        self._strays = stray_tensors(recorder.layers)
        self._fed: set[int] = set()  # the parameters to which the latest measured pass gave a gradient
        self._passes = 0
        # The parameters that get gradients which no optimizer has used, each with a sample of how it was then
        self._waiting: dict[str, tuple[Tensor, Tensor]] = {}
        self._moved_by_hand: set[str] = set()
        self._leftover: Leftover | None = None
        self._steps = self._discards = 0  # since they began to wait
        self._handles = [
            register_optimizer_step_pre_hook(_weakly(self._before)),
            register_optimizer_step_post_hook(_weakly(self._after)),
        ]

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._seen.clear()
        self._waiting, self._leftover = {}, None

    def _leftovers(self) -> list[Leftover]:
        return list(filter(None, [self._leftover, *(habits.leftover for habits in self._seen.values())]))

    def pass_began(self) -> None:
        for leftover in self._leftovers():
            leftover.look()

    def pass_ended(self) -> None:
        self._passes += 1
        if self._leftover and self._leftover.is_cleared and not self._log.overflows:
            self._discards += 1
            self._leftover.is_cleared = False
            self._judge_waiting(self._discards)
        for leftover in self._leftovers():
            leftover.remember()

    def measured(self, parameters: Mapping[str, Tensor], grad_norms: Mapping[str, float], builds_graph: bool) -> None:
        self._fed = {id(p) for name, p in parameters.items() if grad_norms.get(name)}
        if builds_graph:  # a physics-informed network keeps the points at which it differentiates
            self._strays = {name: x for name, x in self._strays.items() if isinstance(x, nn.Parameter)}
        self._find_waiting(parameters)

    def _find_waiting(self, parameters: Mapping[str, Tensor]) -> None:
        unused = {name: p for name, p in parameters.items() if p.grad is not None and id(p) not in self.held}
        self._log.strays = [name for name, x in self._strays.items() if x.grad is not None and id(x) not in self.held]
        if not unused.keys() <= self._waiting.keys() | self._moved_by_hand:
            self._steps = self._discards = 0
        for name, p in unused.items():
            if name not in self._waiting and name not in self._moved_by_hand and p.requires_grad and not p.is_meta:
                self._waiting[name] = p, _sample(p)
        self._keep_waiting(name for name, (p, _) in self._waiting.items() if p.requires_grad and id(p) not in self.held)

    def _keep_waiting(self, names: Iterable[str]) -> None:
        self._waiting = {name: self._waiting[name] for name in names}
        first = next((p for p, _ in self._waiting.values()), None)
        if self._leftover is None or self._leftover.parameter is not first:
            self._leftover = None if first is None else Leftover(first)
        self._log.left_out = [name for name in self._log.left_out if name in self._waiting]
        self._log.never_stepped = [name for name in self._log.never_stepped if name in self._waiting]

    def _judge_waiting(self, count: int) -> None:
        if count not in (_PATIENCE, _PATIENCE_FOR_A_TURN) or not self._waiting:
            return
        moved = {name for name, (p, was) in self._waiting.items() if not was.equal(_sample(p).to(was))}
        self._moved_by_hand |= set(self._waiting) if moved and not self._seen else moved
        self._keep_waiting(name for name in self._waiting if name not in self._moved_by_hand)
        if not self._waiting:
            return
        # Only this tells a generator that awaits its turn from a layer that was left out, or training from analysis.
        held = parameters_of(all_optimizers())
        idle = [name for name, (p, _) in self._waiting.items() if id(p) in held]
        model = self._recorder.layers[0].module
        if model.training and self._discards >= (_PATIENCE_FOR_A_TURN if self._seen else _PATIENCE):
            self._log.never_stepped = idle
        # If the optimizer trains something else, such as a picture, this model only measures.
        if self._steps >= _PATIENCE and not self.held.isdisjoint(map(id, model.parameters())):
            self._log.left_out = [name for name in self._waiting if name not in idle]

    def _before(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        habits = self._seen.setdefault(optimizer, _Habits())
        held = parameters_of([optimizer])
        habits.holds = list(held)
        self.held = set().union(*(other.holds for other in self._seen.values()))
        if not habits.is_sound:
            habits.before = [
                (p, _sample(p), _sampled_gradient(p)) for p in held.values() if not nn.parameter.is_lazy(p)
            ]

    def _after(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        habits, held = self._seen.setdefault(optimizer, _Habits()), parameters_of([optimizer])
        before, habits.before = habits.before, []
        if habits.passes == self._passes:
            return  # no pass through this model led to it, or a subclass has called its parent's step
        habits.passes = self._passes
        if before:
            self._judge_step(optimizer, habits, before, has_closure=callable(args[-1]) or "closure" in kwargs)
        if habits.leftover is not None:
            step = self._log.summaries[-1].step if self._log.summaries else 0
            habits.not_zeroed = () if habits.leftover.is_cleared else (*habits.not_zeroed[-9:], step)
            self._log.not_zeroed = max((other.not_zeroed for other in self._seen.values()), key=len)
            if habits.not_zeroed and self._log.not_zeroed is habits.not_zeroed:
                self._log.piling_up = running_line()
        habits.leftover = next(
            (Leftover(p) for key, p in held.items() if key in self._fed and p.grad is not None), None
        )
        if self._waiting or self._log.strays:
            self._find_waiting({})
            self._steps += 1
            self._judge_waiting(self._steps)

    def _judge_step(self, optimizer: Optimizer, habits: _Habits, before: list[Any], has_closure: bool) -> None:
        lost = wanted = 0
        for parameter, was, gradient in before:
            if (gradient := _sampled_gradient(parameter) if has_closure else gradient) is not None:
                if not gradient.isfinite().all():
                    return
                wanted += int(gradient.count_nonzero())
                lost += int(((gradient != 0) & (was == _sample(parameter))).sum())
        rate, habits.rate = habits.rate, max(float(group.get("lr") or 0) for group in optimizer.param_groups)
        grads = [p.grad for p, _, _ in before if p.grad is not None]
        if wanted:
            fault = "lost" if lost > _MOST_LOST * wanted else ""
        elif any(grad.layout != strided or local(grad).any() for grad in grads):
            fault = ""  # in entries that the sample missed
        elif any(id(p) in self._fed for p, _, _ in before):
            fault = "cleared"
        else:
            fault = "unknown" if grads else "starved"
        habits.is_sound = not fault or habits.faults["unknown"] > _PATIENCE_FOR_A_TURN
        is_warming_up = fault == "lost" and habits.faults and habits.rate > rate
        habits.faults[fault] = 1 if is_warming_up else habits.faults[fault] + 1
        is_anything_trained = any(other.is_sound for other in self._seen.values())
        is_fault = fault in ("lost", "cleared") or (fault == "starved" and not is_anything_trained)
        if habits.is_sound and self._log.idle_steps and self._log.idle_steps.optimizer in (id(optimizer), None):
            self._log.idle_steps = None
        elif is_fault and habits.faults[fault] >= _PATIENCE:
            dtype = str(before[0][0].dtype).removeprefix("torch.")
            owner = None if fault == "starved" else id(optimizer)
            self._log.idle_steps = IdleSteps(fault, lost / max(wanted, 1), habits.rate, dtype, running_line(), owner)


def _sampled_gradient(parameter: Tensor) -> Tensor | None:
    grad = parameter.grad
    return _sample(grad) if grad is not None and grad.layout == strided and not grad.is_meta else None


def _weakly(method: Any) -> Any:
    """PyTorch keeps its global hooks for good, and a watch that is never closed should go with its model."""
    reference = weakref.WeakMethod(method)

    @internals.never_compiled(callees=True)
    def hook(*args: Any) -> None:
        if not is_compiling() and (alive := reference()) is not None:
            alive(*args)

    return hook
