"""The keywords of the calls, which are the command's flags. docs/command-line.md describes them.

A test holds these to the fields of check/messages/check.proto.
"""

import difflib
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from tandem._errors import BadInputError
from tandem._library import Fields
from tandem._results import Verdict

Path = str | os.PathLike[str]
# Arrays by the names of inputs.
Feed = Mapping[str, ArrayLike]


class LaunchOptions(TypedDict, total=False):
    """Where the workers run."""

    device: str
    gpus: str
    share_gpus: bool
    communicator: str
    threads: int
    plugins: Sequence[Path]
    timeout: float
    wrapper: Sequence[str]
    wrapper_rank: int
    temporary_folder: Path
    keep_work_folder: bool
    tf32: bool
    # Whether to show a progress bar. By default there is one on a terminal and in a notebook.
    progress: bool


class ComparisonOptions(LaunchOptions, total=False):
    """How two sides are compared, whatever they come from."""

    seed: int
    steps: int
    numerics: str
    situations: Sequence[str]
    rtol: float
    atol: float
    equal_nan: bool
    asserts: Sequence[str]
    schedules: int
    memory: int
    expect: Verdict | str


class _ModelOptions(LaunchOptions, total=False):
    mesh: str | Mapping[str, int]
    ranks: int
    importer: str
    passes: Sequence[str]
    optimize: bool
    auto_solve_conflict: bool
    print_ir_before: bool
    print_ir_after: bool
    print_ir_diff: bool
    time_passes: bool
    shards: Sequence[str] | Mapping[str, str]
    cuts: Sequence[str]
    micro_batches: int
    schedule: str
    train: str
    optimizer: str
    loss: Literal["cross_entropy", "mse"]
    frozen: Sequence[str]
    rings: Sequence[str]
    dims: Sequence[str] | Mapping[str, int]
    # Files, or arrays: one feed for all steps, a list of them by step, or a list of such lists by rank.
    feeds: Sequence[Path] | Feed | Sequence[Feed] | Sequence[Sequence[Feed]]
    batch: int
    fetches: Sequence[str]
    load: Path
    save: Path
    save_every: str | int
    out: Path
    check_nan: bool
    profile: Path
    profile_start: int
    profile_stop: int
    profile_events: Literal["all", "host", "device"]


class RunOptions(_ModelOptions, total=False):
    """The keywords of `run`."""

    seed: int
    steps: int


class _PassOptions(_ModelOptions, ComparisonOptions, total=False):
    base_passes: Sequence[str]
    unsharded: bool
    # In seconds.
    shrink: float


class CheckOptions(_PassOptions, total=False):
    """The keywords of `check`."""

    against: Path
    static: bool
    report: Path


class FuzzOptions(_PassOptions, total=False):
    """The keywords of `fuzz`."""

    cases: int
    seconds: float


# The keywords whose fields have other names. A dot leads into a message.
FIELD_OF_KEYWORD = {
    "rtol": "tolerance.rtol",
    "atol": "tolerance.atol",
    "equal_nan": "tolerance.equal_nan",
    "print_ir_before": "print.before",
    "print_ir_after": "print.after",
    "print_ir_diff": "print.diff",
    "time_passes": "print.time",
    "shrink": "shrink_seconds",
    "static": "static_only",
    "cases": "fuzz_cases",
    "seconds": "fuzz_seconds",
}
# These take a list, for which one item may stand.
_LISTS = set("plugins situations asserts passes base_passes shards cuts frozen rings dims feeds fetches".split())


def require_known(options: Mapping[str, object], known: Collection[str]) -> None:
    for keyword in options:
        if keyword not in known:
            near = difflib.get_close_matches(keyword, known, 1)
            raise TypeError(f"unexpected keyword '{keyword}'" + (f"; did you mean '{near[0]}'?" if near else ""))


def _from_environment() -> Fields:
    """The library reads no variable itself. These mean what they do to the command."""
    fields: Fields = {
        "temporary_folder": tempfile.gettempdir(),
        "keep_work_folder": os.environ.get("DEBUG", "").lower() not in ("", "0", "false", "no", "off"),
        "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }
    try:
        seed = int(os.environ.get("SEED") or 0)
    except ValueError:
        raise BadInputError(f"SEED must be an integer, not '{os.environ['SEED']}'") from None
    return fields | ({"seed": seed} if seed > 0 else {})


def _batches(feeds: Feed | Sequence[Feed] | Sequence[Sequence[Feed]]) -> list[list[Fields]]:
    """Gives the arrays by rank and step."""
    by_rank: Any = [[feeds]] if isinstance(feeds, Mapping) else [feeds] if isinstance(feeds[0], Mapping) else feeds
    if not all(isinstance(steps, Sequence) and all(isinstance(feed, Mapping) for feed in steps) for steps in by_rank):
        raise BadInputError("`feeds` takes files, a dictionary of arrays by the names of inputs, or lists of those")
    return [[{name: np.asarray(array) for name, array in feed.items()} for feed in steps] for steps in by_rank]


def to_fields(options: Mapping[str, Any], known: Collection[str]) -> Fields:
    """Gives the request for these keywords. None stands for a keyword's default."""
    require_known(options, known)
    fields = _from_environment()
    for keyword, value in options.items():
        if value is None or keyword == "progress":
            continue
        if keyword in _LISTS and isinstance(value, str | os.PathLike):
            value = [value]
        if keyword in ("mesh", "dims", "shards") and isinstance(value, Mapping):
            value = [f"{name}={item}" for name, item in value.items()]
            value = ",".join(value) if keyword == "mesh" else value
        elif keyword == "feeds" and (
            isinstance(value, Mapping) or not all(isinstance(v, str | os.PathLike) for v in value)
        ):
            keyword, value = "batches", _batches(value)
        elif keyword == "save_every":
            value = str(value)
        elif keyword == "expect":
            value = list(Verdict).index(Verdict(value))
        elif keyword in ("rtol", "atol"):
            fields["measured"] = False
        message, _, field = FIELD_OF_KEYWORD.get(keyword, keyword).rpartition(".")
        (fields.setdefault(message, {}) if message else fields)[field] = value
    return fields
