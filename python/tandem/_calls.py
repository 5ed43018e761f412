"""The four calls, which do what the commands of the same names do."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tandem import _library
from tandem._errors import BadInputError, RunError, error_for
from tandem._library import Fields
from tandem._options import CheckOptions, FuzzOptions, LaunchOptions, Path, RunOptions, to_fields
from tandem._progress import ProgressBar
from tandem._results import CheckResult, RunResult, from_fields

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A zoo model with its options, a file, or what a file would hold: once for all ranks, or in a list by rank.
Model = Path | bytes | Sequence[bytes]


def _model_fields(model: Model) -> Fields:
    if isinstance(model, str | os.PathLike):
        return {"model": model}
    modules = [model] if isinstance(model, bytes) else model
    if not isinstance(modules, Sequence) or not all(isinstance(module, bytes) for module in modules):
        raise BadInputError(
            f"a model is a zoo model's name, a file's path or its bytes, not a {type(model).__name__}; "
            "for a PyTorch model, call tandem.torch.check"
        )
    return {"modules": modules}


def _check_result(fields: Fields, request: Fields) -> CheckResult:
    shown = {name: value for name, value in request.items() if name not in ("modules", "batches")}
    return from_fields(CheckResult, fields | {"_request": shown})


def check_request(request: Fields, bar: ProgressBar) -> CheckResult:
    """Makes the check that the fields of a Request describe."""
    # Only a check that writes a report gathers the programs and the timelines, which CheckResult.report needs later.
    with tempfile.TemporaryDirectory(prefix="tandem-") as folder:
        fields = _library.call("check", {"report": f"{folder}/report.html"} | request, on_event=bar.on_event)
    return _check_result(fields, request)


def check(model: Model, **options: Unpack[CheckOptions]) -> CheckResult:
    """Runs a model with the passes off and on, and gives the verdict.

    A fault in the tested side is a result. Bad input, and a reference side that cannot run, raise an Error.
    """
    request = _model_fields(model) | to_fields(options, CheckOptions.__annotations__)
    with ProgressBar(options.get("progress")) as bar:
        return check_request(request, bar)


def fuzz(model: Model = "", **options: Unpack[FuzzOptions]) -> CheckResult:
    """Checks the passes on generated programs, or on mutations of a model, until it finds a fault."""
    request = _model_fields(model) | to_fields(options, FuzzOptions.__annotations__)
    with ProgressBar(options.get("progress")) as bar:
        return _check_result(_library.call("fuzz", request, on_event=bar.on_event), request)


def replay(folder: Path, **options: Unpack[LaunchOptions]) -> CheckResult:
    """Repeats the check in a reproduction folder, and loads the plugins there."""
    request = to_fields(options, LaunchOptions.__annotations__)
    with ProgressBar(options.get("progress")) as bar:
        fields = _library.call("replay", os.fspath(folder), request, on_event=bar.on_event)
    return _check_result(fields, request | {"model": folder})


def run(model: Model, **options: Unpack[RunOptions]) -> RunResult:
    """Runs a model with the passes, and gives every step's results. If a rank fails, this raises a RunError."""
    request = _model_fields(model) | to_fields(options, RunOptions.__annotations__)
    with ProgressBar(options.get("progress")) as bar:
        return run_request(request, bar)


def run_request(request: Fields, bar: ProgressBar) -> RunResult:
    """Makes the run that the fields of RunOptions describe."""
    fields = _library.call("run", request, on_event=bar.on_event)
    if fields["ok"]:
        return from_fields(RunResult, fields)
    if fields["bad_input"]:
        raise error_for(fields["code"], fields["message"])
    raise RunError(f"{fields['message']}\n  Repeat it with seed={fields['seed']}")
