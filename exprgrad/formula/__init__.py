"""Formulas as people type and paste them. The text is parsed, never evaluated as Python."""
