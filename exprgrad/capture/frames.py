"""Which code is running, for the recorder and for a watch."""

import sys
from collections.abc import Iterator
from types import FrameType

import torch


def callers() -> Iterator[FrameType]:
    """The running frames, from the innermost out."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def inside_custom_function() -> bool:
    """Only an autograd.Function's forward and inference mode switch forward gradients off."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
