"""The methods of `Trace` that show the sweep one step at a time."""

from exprgrad.api.base import TraceBase


class Presenting(TraceBase):
    pass
