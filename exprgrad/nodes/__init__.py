"""Expressions built from nn.Modules."""
