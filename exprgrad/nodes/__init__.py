"""Expressions built from nn.Modules."""

from exprgrad.nodes import operations  # noqa: F401  (so that a + b is a Plus, whatever was imported)
