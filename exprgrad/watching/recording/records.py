"""What the forward pass writes down. Hooks hold these, so they must hold no part of the graph in return."""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Size, Tensor

from exprgrad.watching.model.layers import WatchedLayer
from exprgrad.watching.recording.lines import Line
from exprgrad.watching.tensors.measures import Moments

QUANTITIES = ("output", "output_grad", "input_grad", "param_grad")  # those that have statistics

# Why a call has no gradient. Each completes "No gradient was recorded for <layers>: ".
NO_GRAD = "the call ran under torch.no_grad(), which cuts the graph"
CUT_INSIDE = "a detach() or torch.no_grad() inside the call cuts the graph, so its output needs no gradient"
UNREACHED = "the loss does not use the output, a detach() cuts it off, or autograd.grad stopped short of it"
NOT_FLOATING = "the output holds no floating-point tensor, in a tuple, list, dict or dataclass"
_WAY_TO_ONE = "Call x.requires_grad_() on the model's input, or pass force_grad=True to watch()"
CONSTANT = f"PyTorch computes none there, since nothing before it needs one. {_WAY_TO_ONE}"
UNMEASURABLE = "nested, meta and distributed tensors cannot be measured"
LEAF_PASSED_ON = "the call returns the very leaf tensor it was given. Give it x.clone() to tell the two apart"
NOT_RECOMPUTED = (
    "the call ran inside an autograd Function or a checkpoint that this pass did not recompute. "
    "A reentrant checkpoint is skipped if none of its inputs needs a gradient: pass use_reentrant=False"
)

OWN_CONSTANTS = "the layer computes constants, such as a table of positions or a mask"  # needs no note

# Why an argument has no gradient.
INTEGERS = "it holds integers or booleans, which have no gradient. Read output_grad instead"
NEEDS_NONE = f"PyTorch computes none for it, since it needs none. {_WAY_TO_ONE}"
PASSED_ON = (
    "the call returns the very tensor it was given, so its share cannot be told from the other uses. "
    "Read output_grad, which is the whole gradient of that tensor"
)
REPEATED = (
    "one tensor is several of its arguments, and telling those apart could change what the layer computes. "
    "Pass x.view_as(x) for each"
)


@dataclass(frozen=True)
class Settings:
    quantities: frozenset[str]
    keep_tensors: bool
    detail: bool
    every: int
    force_grad: bool
    has_optimizer: bool = False
    stop_on_nan: bool = False

    @property
    def hooks_parameters(self) -> bool:
        """With an optimizer the statistics are those of `.grad`, so hooks are needed only to keep tensors."""
        return "param_grad" in self.quantities and (self.keep_tensors or not self.has_optimizer)


class GradientProbe:
    """One tensor whose gradient is wanted. It is the sum of what `parts` hooks of its own and its shares deliver."""

    __slots__ = ("activation", "is_passed_on", "parts", "ranges", "shape", "unit_dim")

    def __init__(self, shape: Size, parts: int, unit_dim: int | None = None) -> None:
        self.shape = shape
        self.parts = parts
        self.unit_dim = unit_dim
        self.is_passed_on = False  # of an argument: the call returned this very tensor
        self.activation: Activation | None = None
        self.ranges: Tensor | None = None  # of each unit's outputs, where dead units are counted


@dataclass(eq=False, slots=True)
class Activation:
    """An output as the call returned it."""

    norm: float | Tensor
    copy: Tensor | None = None
    moments: Moments | None = None
    bins: Tensor | None = None


class CallRecord:
    """One call of one layer. Most of these defaults are never replaced, which keeps a call cheap."""

    innermost = True  # no watched call lies inside it
    depth = 0
    outputs: Any = ()  # (path, probe) for each floating-point tensor
    inputs: Any = ()  # (path, probe or the reason for having none) for each tensor
    skeleton: Any = None  # the output's containers, with probes in place of tensors
    why_not = UNREACHED  # the explanation, should no gradient arrive
    nan_in_input: bool | None = None  # looked at only once the output has a NaN
    sources: Any = None  # the calls and junctions that feed it, when the data flow was followed
    ends: Any = ()  # of a container: (path, the call or junction that this output comes from)
    given: Any = None  # copies of the tensor arguments, if "input" is recorded
    line: Line | None = None  # of the user's code that made the call, when the data flow was followed

    def __init__(self, layer: WatchedLayer) -> None:
        self.layer = layer


class CalledAlone(NamedTuple):
    """A call that was not made through the model."""

    line: Line | None
    why_not: str


class Forward:
    """The calls made during one outermost call."""

    _numbers = itertools.count()

    def __init__(self, layer: WatchedLayer, *, due: bool, recorded: bool, follows_flow: bool) -> None:
        self.number = next(self._numbers)
        self.layer = layer
        self.due = due  # False for those that `every` skips
        self.recorded = recorded  # those too, with stop_on_nan
        self.counts_units = False
        self.is_forced = False
        # Norms that are kept only to place a NaN. On the CPU, where they are known at once, only those not finite.
        self.data_checks: dict[str, Any] = {}
        self.output_checks: dict[tuple[CallRecord, int], Any] = {}
        self.follows_flow = follows_flow
        self.calls: list[CallRecord] = []
        self.notes: list[str] = []
        self.batch_norms: list[str] = []  # those that mixed the samples
        self.input_shape: tuple[int, ...] = ()
        self.sequence_first = ""  # a layer of the model that has batch_first=False
