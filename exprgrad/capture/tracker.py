"""Which step a tensor is.

A value is known by its edge in the autograd graph, not by its Python object. So a tensor that is
changed in place is a new step, and one made out of our sight is found by walking back from it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from exprgrad.capture import calls
from exprgrad.capture.backward import NO_EDGE, Edge
from exprgrad.capture.calls import Function, tensors_in
from exprgrad.capture.clamp import CLAMP, clamp, departs_from_rule
from exprgrad.capture.recorder import Recorder
from exprgrad.capture.reflection import word
from exprgrad.capture.remarks import Remarks
from exprgrad.capture.tensors import snapshot
from exprgrad.core.recording import Literal, Operand, Remark
from exprgrad.core.rules import RULES, Rule, unknown_rule
from exprgrad.core.terms import NO_SETTINGS, Value


class Condition(NamedTuple):
    """A tensor of truth values or indices that was made from steps."""

    tensor: Tensor  # held, so that its id stays its own
    text: Remark
    rule: Rule | None = None
    operands: Sequence[Operand] = ()


class Slice(NamedTuple):
    view: Tensor
    whole: Tensor
    key: tuple[Any, ...]


class Tracker:
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder, self.graph = recorder, recorder.graph
        self.positions = recorder.graph.positions
        self.remarks = Remarks()
        self.constant_names: dict[int, str] = {}
        self._constants: dict[int, tuple[Tensor, int, Operand]] = {}
        self._conditions: dict[int, Condition] = {}
        self._slices: dict[int, Slice] = {}
        self._detached: dict[int, tuple[Tensor, Tensor]] = {}  # each with the step whose memory it shares

    def position(self, tensor: Tensor) -> int | None:
        """None for a constant."""
        node = tensor.grad_fn
        if node is None or tensor.is_complex():
            return None
        edge = node, tensor.output_nr
        if edge not in self.positions and self.graph.reaches_a_step(node):
            self._discover(tensor)
        return self.positions.get(edge)

    def _discover(self, tensor: Tensor) -> None:
        """Record what made a tensor out of our sight: an autograd.Function, or a write to what it is a view of."""
        piece = self._slices.get(id(tensor))
        if piece and (whole := self.position(piece.whole)) is not None:
            self.recorder.add(RULES["index"], [whole], (edge_of(piece.whole),), {"key": piece.key}, tensor)
            return
        self.graph.runs_user_code = True
        name = type(tensor.grad_fn).__name__.rstrip("0123456789").removesuffix("Backward")
        name = {"AsStrided": "view", "CopySlices": "update"}.get(name, name)
        self.recorder.add(unknown_rule(name), [], (), NO_SETTINGS, tensor)

    def operand(self, thing: Any) -> Operand:
        if not isinstance(thing, Tensor):
            return Literal(float(thing))
        if (position := self.position(thing)) is not None:
            return position
        version = 0 if thing.is_inference() else thing._version
        if self._constants.get(id(thing), (None, None))[1] != version:
            condition, operand = self._conditions.get(id(thing)), None
            if condition and condition.rule and not version:
                operand = self.recorder.add_without_gradient(condition.rule, condition.operands, thing)
            value = snapshot(thing.abs() if thing.is_complex() else thing)
            name = self.constant_names.pop(id(thing), "")
            self._constants[id(thing)] = (
                thing,
                version,
                Literal(value, tuple(thing.shape), name=name) if operand is None else operand,
            )
        return self._constants[id(thing)][2]

    def _record(self, func: Function, args: Sequence[Any], kwargs: Mapping[str, Any], in_place: bool) -> Any:
        before: dict[int, tuple[Operand, Edge]] = {}

        def prepared(thing: Any) -> Any:
            if type(thing) in (list, tuple):
                return type(thing)(map(prepared, thing))
            if isinstance(thing, Tensor) and (position := self.position(thing)) is not None:
                edge = edge_of(thing)
                if any(edge == earlier for _, earlier in before.values()) if len(before) < 8 else id(thing) in before:
                    thing, edge = self.recorder.alias(thing, position)
                before[id(thing)] = position, edge
            return thing

        args, kwargs = prepared(tuple(args)), {name: prepared(value) for name, value in kwargs.items()}
        if in_place and id(args[0]) not in before:
            before[id(args[0])] = self.operand(args[0]), NO_EDGE
        result = func(*args, **kwargs)

        made = [t for t in tensors_in([args[0] if in_place else result]) if t.grad_fn and t.is_floating_point()]
        for number, tensor in enumerate(made):
            if (edge := edge_of(tensor)) not in self.positions and self.graph.reaches_a_step(edge[0]):
                rule, things, settings = calls.read(func, args[::-1] if word.reflected else args, kwargs, tensor)
                operands = [before.get(id(thing)) or (self.operand(thing), NO_EDGE) for thing in things]
                settings = {**settings, "result": number} if len(made) > 1 else settings
                used = [operand for operand, _ in operands]
                if rule is CLAMP and func is not clamp and departs_from_rule(list(map(self._value, used))):
                    rule = unknown_rule(rule.name)
                    self.remarks.kink(len(self.recorder.operations))
                self.recorder.add(rule, used, tuple(edge for _, edge in operands), settings, tensor)
        return result

    def _value(self, operand: Operand) -> Value:
        return operand.value if isinstance(operand, Literal) else self.recorder.operations[operand].value


def edge_of(tensor: Tensor) -> Edge:
    return tensor.grad_fn, tensor.output_nr
