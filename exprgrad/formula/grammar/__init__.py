"""The grammar of an expression. Start with `expressions.py`, which states it in five lines.

The parser is one object. Each file's class adds to the one before it:
cursor, names, doubts, brackets, calls, indices, sums, expressions, and last the statements in `formula/parser.py`.
"""
