"""The trace that users hold."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

from exprgrad.api.analysing import Analysing
from exprgrad.api.base import Wrt
from exprgrad.api.presenting import Presenting
from exprgrad.api.teaching import Teaching
from exprgrad.core.errors import ExprgradError, UnknownName, check_choice, check_count
from exprgrad.core.files import FilePath, decode, read_bytes, write_file
from exprgrad.core.terms import Value
from exprgrad.core.trace import Step
from exprgrad.notation import notes, trace_file
from exprgrad.notation.statements import formula_text, heading
from exprgrad.views import check_trace_name
from exprgrad.views.figures.folds import folded
from exprgrad.views.figures.graph import Graph
from exprgrad.views.figures.trace_diagram import WAY_ROUND, TraceDiagram, neighbourhood
from exprgrad.views.tables.table import Table
from exprgrad.views.tables.trace_records import TraceRecords
from exprgrad.views.tables.trace_tables import TraceTables


class Trace(Presenting, Teaching, Analysing):
    """A computation's steps, with the value and the adjoint of each and the gradient through every use.

    It is a copy: later changes to a model or a tensor do not reach it.
    """

    @property
    def value(self) -> Any:
        """The output: a float for one number, else an array. Several outputs give a tuple or a dict."""
        values = [self._data.steps[output.position].value for output in self._data.outputs]
        if self._data.packing == "dict":
            return {output.name: value for output, value in zip(self._data.outputs, values, strict=True)}
        return tuple(values) if self._data.packing == "tuple" else values[0]

    @cached_property
    def grad(self) -> dict[str, Value]:
        """Each input's adjoint, by its name."""
        return _ByName(
            {step.label or "": step.adjoint for step in self._data.inputs},
            lambda name: self._data.find_input(name).adjoint,
        )

    @property
    def steps(self) -> tuple[Step, ...]:
        """The inputs, then the operations."""
        return self._data.steps

    @property
    def notes(self) -> list[str]:
        """Sentences on NaN, infinities, kinks, branches and cut gradients."""
        return list(self._notes)

    @cached_property
    def _notes(self) -> list[str]:
        return notes.reverse_notes(self._notation)

    @property
    def formula(self) -> str:
        """The computation as text that `trace` reads back."""
        return formula_text(self._data)

    def __getitem__(self, name: str) -> Step:
        """A step by its own name, such as "v3" or "v-1", or by a name that you gave it."""
        return self._data.find(name)

    def __contains__(self, name: object) -> bool:
        try:
            return bool(self._data.find(name))
        except UnknownName:
            return False

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def tangents(self, wrt: Wrt = None) -> dict[str, Value]:
        """Forward mode: the derivative of each step and each output, for one input or along a direction."""
        dots = self._tangents(wrt).values
        outputs = {output.name: dots[output.position] for output in self._data.outputs}
        named = {step.name: dots[step.position] for step in self.steps} | outputs
        return _ByName(named, lambda name: dots[self[name].position])

    def table(self, mode: str = "reverse", *, wrt: Wrt = None, style: str = "full", digits: int = 3) -> Table:
        """The "reverse", "forward" or "primal" table. style="paper" has just the columns of Baydin et al."""
        check_choice("style", style, ("full", "paper"))
        tangents = self._tangents_for(mode, ("reverse", "forward", "primal"), wrt, digits)
        notation, given = self._notation, [tangents] if tangents else []

        def about() -> dict[str, Any]:
            remarks = getattr(notes, f"{mode}_notes")(notation, *given)
            return {"mode": mode, "title": notation.speller(heading(notation)), "notes": remarks}

        return Table(
            lambda: getattr(TraceTables(notation, style == "paper", digits), mode)(*given),
            lambda: getattr(TraceRecords(notation), mode)(*given),
            about,
        )

    def graph(
        self,
        mode: str = "reverse",
        *,
        wrt: Wrt = None,
        digits: int = 3,
        direction: str = "right",
        around: str | None = None,
        radius: int = 2,
        fold: int | None = None,
    ) -> Graph:
        """The graph with adjoints ("reverse"), tangents ("forward"), values ("primal") or neither ("structure").

        `around` names a step, and keeps only what lies within `radius` links of it.
        `fold` draws each call of a submodule, that many levels down, as one box.
        """
        check_choice("direction", direction, ("right", "down"))
        check_count("radius", radius)
        tangents = self._tangents_for(mode, ("reverse", "forward", "primal", "structure"), wrt, digits)
        shown = None if around is None else neighbourhood(self._data, self[around], radius)
        diagram = partial(TraceDiagram(self._notation, mode, tangents, shown).build, digits, direction)
        if fold is None:
            return Graph(diagram, len(shown or self.steps), WAY_ROUND)
        check_count("fold", fold, 1)
        if around is not None:
            raise ExprgradError("around and fold are two ways to make a graph smaller. Choose one.")
        return Graph(folded(diagram(), self._data, fold))

    def save(self, path: FilePath) -> None:
        """Write the trace as JSON, for `load`."""
        check_trace_name(path)
        write_file(path, trace_file.dumps(self._data))

    def __reduce__(self) -> tuple[Any, ...]:
        return from_json, (trace_file.dumps(self._data), "The pickled trace")

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


class _ByName(dict[str, Value]):
    """A dict that also answers to a step's other names, and says what it holds when it cannot."""

    def __init__(self, values: dict[str, Value], find: Callable[[str], Value]) -> None:
        super().__init__(values)
        self._find = find

    def __missing__(self, name: str) -> Value:
        return self._find(name)

    def __setitem__(self, name: str, value: Value) -> None:
        raise TypeError("A trace cannot be changed. Make a copy with dict(...) first.")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def from_json(text: str, source: str) -> Trace:
    """Pickles name this function, so it must stay here."""
    return Trace(trace_file.loads(text, source))


def load(path: FilePath) -> Trace:
    """The trace that `Trace.save` wrote. Loading needs no PyTorch, and runs no code from the file."""
    return from_json(decode(read_bytes(path), f"'{path}'"), f"'{path}'")
