"""Where the package keeps Tandem's compiled parts."""

from pathlib import Path

from tandem._errors import UnavailableError


def prefix() -> Path:
    """Gives the folder with `bin`, `include` and `lib`, which is laid out as the archive is."""
    folder = Path(__file__).parent / "prefix"
    if not folder.is_dir():
        raise UnavailableError(f"{folder.parent} lacks Tandem's compiled parts; install the package with pip")
    return folder
