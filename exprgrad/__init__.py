"""Reverse-mode automatic differentiation made visible, on PyTorch."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {"ExprgradError": "core.errors", "watch": "watching", "tap": "watching"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"exprgrad.{_HOMES[name]}"), name)
