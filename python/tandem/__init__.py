"""Tandem says whether a compiler pass for distributed training changes what a program computes.

    tandem.check("gpt:size=tiny", ranks=2, passes=["fuse_all_reduce"]).assert_same()

docs/python.md describes this package, and docs/pytorch.md describes `tandem.torch`.
"""

from tandem._calls import check, fuzz, replay, run
from tandem._errors import BadInputError, Error, RunError, UnavailableError, UnsupportedError
from tandem._installation import prefix
from tandem._options import CheckOptions, ComparisonOptions, FuzzOptions, LaunchOptions, RunOptions
from tandem._results import Blame, CheckResult, Cost, ErrorPoint, FuzzSummary, Reproduction, RunResult, Verdict

__all__ = [
    "BadInputError",
    "Blame",
    "CheckOptions",
    "CheckResult",
    "ComparisonOptions",
    "Cost",
    "Error",
    "ErrorPoint",
    "FuzzOptions",
    "FuzzSummary",
    "LaunchOptions",
    "Reproduction",
    "RunError",
    "RunOptions",
    "RunResult",
    "UnavailableError",
    "UnsupportedError",
    "Verdict",
    "check",
    "fuzz",
    "prefix",
    "replay",
    "run",
]
