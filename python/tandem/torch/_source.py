"""Finds the line of the user's code that is running."""

import os
import sys
from types import FrameType
from typing import NamedTuple

import torch

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def stack_trace(self) -> str:
        """The form that an FX node's `meta` has it in."""
        return f'  File "{self.file}", line {self.line}, in {self.function}\n    \n'


def users_frame() -> Frame:
    """Gives the innermost frame that is neither PyTorch's nor Tandem's."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def is_in_users_hook() -> bool:
    """Whether autograd has called the user's code, which is then nearer than the call of `backward`."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        if frame.f_code is torch.Tensor.backward.__code__:
            return False
        frame = frame.f_back
    return True
