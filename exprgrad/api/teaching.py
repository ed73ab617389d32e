"""The methods of `Trace` that set it as an exercise."""

from exprgrad.api.base import TraceBase


class Teaching(TraceBase):
    pass
