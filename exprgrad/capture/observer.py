"""Watching plain PyTorch code run, and telling the recorder about each operation on the inputs.

A value is known by its edge in the autograd graph, not by its Python object. So a tensor that is
changed in place is a new step, and one made out of our sight is found by walking back from it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from exprgrad.capture import calls
from exprgrad.capture.backward import NO_EDGE, Edge
from exprgrad.capture.calls import Function, plain_arithmetic, tensors_in
from exprgrad.capture.recorder import LINKED_IN_ORDER, Recorder
from exprgrad.capture.reflection import word
from exprgrad.capture.remarks import CUTS, Remarks, inside_custom_function
from exprgrad.capture.state import OutsideTensors
from exprgrad.capture.tensors import as_key, snapshot
from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Literal, Operand, Remark
from exprgrad.core.rules import RULES, Rule, unknown_rule
from exprgrad.core.terms import NO_SETTINGS

_inside_torch_func = torch._C._are_functorch_transforms_active
_UPDATES_ITS_ARGUMENTS = ("batch_norm", "instance_norm")  # their running statistics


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


class Observer(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder, self.backward = recorder, recorder.backward
        self.positions = recorder.backward.positions
        self.remarks, self.outside = Remarks(), OutsideTensors()
        self.constant_names: dict[int, str] = {}
        self.foreign_kind: tuple[torch.dtype, torch.device] | None = None  # of a constant that is not float64
        self._constants: dict[int, tuple[Tensor, int, Operand]] = {}
        self._conditions: dict[int, Condition] = {}
        self._slices: dict[int, Slice] = {}
        self._detached: dict[int, tuple[Tensor, Tensor]] = {}  # each with the step whose memory it shares

    def __torch_function__(self, func: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _inside_torch_func():
            return func(*args, **kwargs or {})  # vmap and its kin become one step when their result is used
        arithmetic = plain_arithmetic(func)
        if arithmetic is None or kwargs or len(args) != arithmetic[0].arity:
            return self._call(func, args, kwargs or {})

        # The short way, for arithmetic on steps and numbers. _call would do the same, more slowly.
        rule, reflected = arithmetic
        operands: list[Operand] = []
        edges = []
        for arg in args[::-1] if reflected or word.reflected else args:
            if type(arg) is float or type(arg) is int:
                operands.append(Literal(float(arg)))
                edges.append(NO_EDGE)
            elif isinstance(arg, Tensor) and (edge := (arg.grad_fn, arg.output_nr)) in self.positions:
                operands.append(self.positions[edge])
                edges.append(edge)
            else:
                return self._call(func, args, {})
        if not torch.is_grad_enabled() or (edges[0] == edges[-1] and (rule.arity == 2) != (rule in LINKED_IN_ORDER)):
            return self._call(func, args, {})
        result = func(*args)
        if result.grad_fn is not None:
            self.recorder.add(rule, operands, tuple(edges), NO_SETTINGS, result)
        return result

    # Which step a tensor is

    def position(self, tensor: Tensor) -> int | None:
        """None for a constant."""
        node = tensor.grad_fn
        if node is None or tensor.is_complex():
            return None
        edge = node, tensor.output_nr
        if edge not in self.positions and self.backward.reaches_a_step(node):
            self._discover(tensor)
        return self.positions.get(edge)

    def _discover(self, tensor: Tensor) -> None:
        """Record what made a tensor out of our sight: an autograd.Function, or a write to what it is a view of."""
        piece = self._slices.get(id(tensor))
        if piece and (whole := self.position(piece.whole)) is not None:
            self.recorder.add(RULES["index"], [whole], (_edge(piece.whole),), {"key": piece.key}, tensor)
            return
        self.backward.runs_user_code = True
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

    # One call

    def _call(self, func: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self._writes_itself(func, args):
            return None
        tensors = list(tensors_in([*args, *kwargs.values()]))
        steps = [position for position in map(self.position, tensors) if position is not None]
        in_place = calls.writes_in_place(func, kwargs) and bool(args) and isinstance(args[0], Tensor)
        self._guard(func, args, kwargs, tensors, in_place)
        if (victim := self._overwritten(func, args, in_place)) is not None and not inside_custom_function():
            return self._overwrite(victim, func, args, kwargs)
        if not steps:
            result = func(*args, **kwargs)
            self.outside.made(tensors_in([result]), tensors)
        elif calls.name_of(func) in ("numpy", "array", "float", "int", "index", "deepcopy") and (
            how := self._cut(func, None)
        ):
            self.remarks.cut(steps[0], how)
            return self._converted(func, args, kwargs)
        elif not torch.is_grad_enabled():
            result = func(*args, **kwargs)
        elif keys := calls.pieces(func, args, kwargs):
            return tuple(self._call(Tensor.__getitem__, (args[0], key), {}) for key in keys)
        elif in_place and args[0]._base is not None:
            return self._write_through_view(func, args, kwargs)
        else:
            result = self._record(func, args, kwargs, in_place)
        self._notice(func, args, tensors, steps, args[0] if in_place else result)
        return result

    def _guard(self, func: Function, args: Any, kwargs: Any, tensors: list[Tensor], in_place: bool) -> None:
        name = calls.name_of(func)
        if name == "backward":
            raise ExprgradError("The traced function calls backward(). Return the loss instead: trace runs that pass.")
        self.backward.runs_user_code |= name == "register_hook"
        if (generator := kwargs.get("generator")) is not None:
            self.outside.protect_generator(generator)
        written = [args[0]] if in_place else list(tensors_in([kwargs.get("out")]))
        for tensor in tensors:
            if tensor.grad_fn is None and tensor.is_floating_point() and tensor.ndim:
                if tensor.dtype != torch.float64 or not tensor.is_cpu:
                    self.foreign_kind = tensor.dtype, tensor.device
                if (name in _UPDATES_ITS_ARGUMENTS and tensor.ndim == 1) or kwargs.get("max_norm"):
                    written.append(tensor)
        for tensor in written:
            if self.position(tensor) is None:
                self.outside.protect(tensor)

    def _converted(self, func: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A step as a number or an array. PyTorch would refuse or warn; the note says more."""
        plain = args[0].detach()
        if calls.name_of(func) == "index" and plain.numel() == 1 and float(plain).is_integer():
            return int(plain)  # range(n), where n was given as a Python number
        return plain.clone() if calls.name_of(func) == "deepcopy" else func(plain, *args[1:], **kwargs)

    def _record(self, func: Function, args: Sequence[Any], kwargs: Mapping[str, Any], in_place: bool) -> Any:
        before: dict[int, tuple[Operand, Edge]] = {}

        def prepared(thing: Any) -> Any:
            if type(thing) in (list, tuple):
                return type(thing)(map(prepared, thing))
            if isinstance(thing, Tensor) and (position := self.position(thing)) is not None:
                edge = _edge(thing)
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
            if (edge := _edge(tensor)) not in self.positions and self.backward.reaches_a_step(edge[0]):
                rule, things, settings = calls.read(func, args[::-1] if word.reflected else args, kwargs, tensor)
                operands = [before.get(id(thing)) or (self.operand(thing), NO_EDGE) for thing in things]
                settings = {**settings, "result": number} if len(made) > 1 else settings
                self.recorder.add(rule, [x for x, _ in operands], tuple(edge for _, edge in operands), settings, tensor)
        return result

    # Writing to part of a tensor

    def _writes_itself(self, func: Function, args: Sequence[Any]) -> bool:
        """x[0] += 1 ends by assigning the view x[0] to x[0], which changes nothing."""
        piece = self._slices.get(id(args[2])) if calls.name_of(func) == "setitem" else None
        return piece is not None and piece.whole is args[0] and repr(piece.key) == repr(as_key(args[1]))

    def _write_through_view(self, func: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Compute the new part on a copy and then write it back, so that each is a step with its own uses."""
        view, whole = args[0], args[0]._base
        position = self.position(view)
        part = view.clone() if position is None else self.recorder.alias(view, position, copy=True)[0]
        result = self._record(func, (part, *args[1:]), kwargs, in_place=True)
        written, piece, old_edge = self.position(part), self._slices.get(id(view)), _edge(whole)
        if piece:
            self._record(Tensor.__setitem__, (whole, piece.key, part), {}, in_place=True)
        elif written is not None and old_edge in self.positions:
            view.copy_(part)
            operands: list[Operand] = [self.positions[old_edge], written]
            self.recorder.add(unknown_rule("update"), operands, (old_edge, _edge(part)), NO_SETTINGS, whole)
        elif written is not None:
            # The whole is PyTorch's own, as behind linear() on a 3-D batch. The view simply is the new part.
            view.copy_(part)
            self.positions[_edge(view)] = written
            self.backward.share(whole.grad_fn)
        else:
            view.copy_(part)
        return view if result is part else result

    def _overwritten(self, func: Function, args: Sequence[Any], in_place: bool) -> Tensor | None:
        """The step that this call changes behind autograd's back: under no_grad, or through .data or detach()."""
        sets_data = calls.raw_name(func) == "__set__" and func.__self__ is Tensor.data  # type: ignore[attr-defined]
        if not (in_place or sets_data):
            return None
        for target in (args[0], args[0]._base):
            if id(target) in self._detached:
                return self._detached[id(target)][1]
            if target is not None and (sets_data or not torch.is_grad_enabled()):
                whole = target if target._base is None or target._base.is_leaf else target._base
                if self.position(whole) is not None:
                    return whole
        return None

    def _overwrite(self, victim: Tensor, func: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The new value is a step of its own, through which the gradient passes untouched."""
        position, edge = self.position(victim), _edge(victim)
        assert position is not None
        result = func(*args, **kwargs)
        self.remarks.overwrite(position)
        if victim._base is None:
            with torch.enable_grad(), torch.autograd._unsafe_preserve_version_counter(victim):
                victim.add_(0)  # gives it a new edge
            self.recorder.add(unknown_rule("overwritten"), [position], (edge,), NO_SETTINGS, victim)
        return result

    # What happens beside the steps

    def _cut(self, func: Function, result: Any) -> str | None:
        name = calls.name_of(func)
        if name in ("float", "int", "index"):
            name = calls.raw_name(func)  # float(x) cuts the gradient and x.float() does not
        if result is None and name == "int":
            return None
        return CUTS.get(name)

    def _notice(
        self, func: Function, args: Sequence[Any], tensors: list[Tensor], steps: list[int], result: Any
    ) -> None:
        name = calls.name_of(func)
        if name == "getitem" and result._base is args[0]:
            self._slices[id(result)] = Slice(result, args[0], as_key(args[1]))
        if name in ("detach", "data") and steps and isinstance(result, Tensor):
            self._detached[id(result)] = result, args[0]
        sources = [self._conditions[id(tensor)] for tensor in tensors if id(tensor) in self._conditions]
        if not steps and not sources:
            return
        text: Remark = ("a test of ", steps[0]) if steps else sources[0].text
        made = next(tensors_in([result]), None)
        if isinstance(result, bool) and name in ("bool", "item", "equal", "allclose", "is_nonzero"):
            self.remarks.branch(text, result)
        elif name.endswith("_like") or (name.startswith("new_") and name != "new_tensor"):
            self.outside.made(tensors_in([result]), tensors)  # only the shape was used
        elif steps and (made is None or made.grad_fn is None) and (how := self._cut(func, result)):
            self.remarks.cut(steps[0], how)
        elif made is not None and made.dtype == torch.bool:
            self._conditions[id(made)] = self._condition(func, args, made, text, bool(steps))
        elif steps and made is not None and made.is_floating_point() and not torch.is_grad_enabled():
            self.remarks.cut(steps[0], "is used under no_grad")

    def _condition(self, func: Function, args: Sequence[Any], made: Tensor, text: Remark, direct: bool) -> Condition:
        rule = calls.comparison_of(func)
        if rule and direct and len(args) == 2:
            left, right = map(self.operand, args)
            return Condition(made, (left, f" {rule.form.sign} ", right), rule, [left, right])
        return Condition(made, text if text[0] == "a test of " else ("a test of ", *text))


def _edge(tensor: Tensor) -> Edge:
    return tensor.grad_fn, tensor.output_nr
