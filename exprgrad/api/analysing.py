"""The methods of `Trace` that examine it: its paths, its accuracy and its cost."""

from exprgrad.api.base import TraceBase


class Analysing(TraceBase):
    pass
