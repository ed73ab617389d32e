"""A trace as text that the parser reads back."""

from exprgrad.core.names import symbol_of
from exprgrad.core.recording import Literal
from exprgrad.core.terms import Symbol, Term
from exprgrad.core.trace import TraceData
from exprgrad.notation.plain_speller import PlainSpeller
from exprgrad.notation.statements import statements
from exprgrad.notation.symbols import Notation


class _Unabridged(Notation):
    """Names as they were typed, and constants written out."""

    def named(self, name: str) -> Symbol:
        return symbol if (symbol := symbol_of(name)).superscript else Symbol(name)

    def literal(self, literal: Literal) -> Term:
        return literal.term


def formula_text(trace: TraceData) -> str:
    notation, spell = _Unabridged(trace), PlainSpeller(None)
    lines = statements(notation)
    text = [f"{spell(name)} = {spell(term)}" for name, term in lines]
    output = spell(notation.named(trace.outputs[0].name))
    if len(trace.outputs) == 1 and not (lines and spell(lines[-1][0]) == output):
        text.append(output)  # the last statement is the output
    return "; ".join(text)
