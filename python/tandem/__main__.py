"""The `tandem` command, which `python -m tandem` also runs."""

import os
import signal
import sys

from tandem._installation import prefix


def main() -> None:
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = str(prefix() / "bin" / "tandem")
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
