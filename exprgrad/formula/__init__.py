"""Formulas as people type and paste them. The text is parsed, never evaluated as Python.

    text → tokens, layout → parser → parsed (a flat list) → meaning, tensor_signs → a runner

Start with `expressions.py`, which holds the grammar. The parser is one object, and each of these files adds to the
one before: cursor, variables, doubts, brackets, calls, indices, sums, expressions, parser.
"""
