"""Shows what a call is doing."""

import shutil
import sys
import time
import warnings

from tandem._library import Fields

# The EventKind of check/messages/check.proto.
PROGRESS, WARNING, LOG, STEP = range(4)


class ProgressBar:
    """One line on the standard error, which is erased at the end.

    A check cannot know how much work is left, so the bar only moves to and fro, beside the time and the activity.
    """

    _WIDTH = 8

    def __init__(self, is_shown: bool | None) -> None:
        """With None, the bar is shown on a terminal and in a notebook."""
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._is_shown = is_watched if is_shown is None else is_shown
        self._start = time.monotonic()
        self._frame = 0
        self._length = 0

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def show(self, activity: str) -> None:
        if not self._is_shown:
            return
        self._frame += 1
        position = abs(self._frame % (2 * self._WIDTH) - self._WIDTH)
        bar = (" " * position + "===").ljust(self._WIDTH + 3)
        line = f"[{bar}] {time.monotonic() - self._start:.0f} s  {activity}"[: shutil.get_terminal_size().columns - 1]
        print("\r" + line.ljust(self._length), end="", file=sys.stderr, flush=True)
        self._length = len(line)

    def on_event(self, event: Fields) -> None:
        if event["kind"] in (PROGRESS, STEP):
            self.show(event["text"].strip())
        elif event["kind"] == WARNING:
            self._erase()
            warnings.warn(event["text"], stacklevel=4)
        elif event["kind"] == LOG:
            self._erase()
            print(event["text"], end="", file=sys.stderr)

    def _erase(self) -> None:
        if self._length:
            print("\r" + " " * self._length + "\r", end="", file=sys.stderr, flush=True)
        self._length = 0
