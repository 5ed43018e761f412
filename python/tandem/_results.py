"""What the calls give. check/messages/check.proto describes each field, and a test holds these to it."""

import dataclasses
import enum
import os
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from numpy.typing import NDArray

from tandem import _library
from tandem._errors import BadInputError
from tandem._library import Fields


class Verdict(str, enum.Enum):
    """Each verdict equals its name, as in `result.verdict == "same"`."""

    SAME = "same"
    DIFFERENT = "different"
    FAILED = "failed"
    UNTESTED = "untested"

    def __str__(self) -> str:
        return self.value

    def __repr__(self) -> str:
        return repr(self.value)

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise BadInputError(f"a verdict is same, different, failed or untested, not {value!r}")


@dataclass
class Blame:
    """Where the two sides first differ. An empty string and -1 stand for unknown."""

    # The field is called `pass` elsewhere, which Python reserves.
    pass_name: str = ""
    op: str = ""
    # The node at fault, in a graph that came from a framework.
    node: str = ""
    tensor: str = ""
    rank: int = -1
    step: int = -1
    location: str = ""
    scope: str = ""
    element: list[int] | None = None
    off: float = 0.0
    on: float = 0.0
    ir_before: str = field(default="", repr=False)
    ir_after: str = field(default="", repr=False)


@dataclass
class ErrorPoint:
    """How far one tensor was from its reference, and how far it may be."""

    name: str
    op: str
    rank: int
    step: int
    error: float
    bound: float
    test: str
    situation: str

    @property
    def share(self) -> float:
        """The share of its bound that the error uses. Above 1 is a fault."""
        return 0.0 if self.error == 0 else self.error / self.bound if self.bound else float("inf")


@dataclass
class Cost:
    """What a step takes. Each figure is the largest of any rank's."""

    ops: int = 0
    collectives: int = 0
    bytes_sent: int = 0
    peak_bytes: int = 0
    step_seconds: float = 0.0
    op_counts: dict[str, int] = field(default_factory=dict)

    def count(self, op: str) -> int:
        return self.op_counts.get(op, 0)


@dataclass
class Reproduction:
    """A folder that `replay` takes, and the folder of the smallest case that still shows the fault."""

    folder: str
    ops: int
    smallest: str
    smallest_ops: int
    smallest_ranks: int


@dataclass
class FuzzSummary:
    """What the fuzzer did, up to the fault if it found one."""

    cases: int
    seconds: float
    skipped: int
    first_skip: str
    fired: dict[str, int]


@dataclass(repr=False)
class CheckResult:
    """A verdict and its reasons. Printed, it reads as the command's output does."""

    verdict: Verdict
    message: str
    seed: int
    bit_exact: bool = False
    blame: Blame | None = None
    rule: str = ""
    margin: ErrorPoint | None = None
    unsharded: ErrorPoint | None = None
    by_step: list[ErrorPoint] = field(default_factory=list)
    by_op: list[ErrorPoint] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    changed_passes: list[str] = field(default_factory=list)
    off: Cost = field(default_factory=Cost)
    on: Cost = field(default_factory=Cost)
    unmet: list[str] = field(default_factory=list)
    reproduction: Reproduction | None = None
    ir_before: str = ""
    ir_after: str = ""
    timeline_off: list[list[dict[str, Any]]] = field(default_factory=list)
    timeline_on: list[list[dict[str, Any]]] = field(default_factory=list)
    fuzz: FuzzSummary | None = None
    text: str = ""
    situation: str = ""
    covered: list[str] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)
    one_sided: list[str] = field(default_factory=list)
    # The fields of the request that a report shows.
    _request: Fields = field(default_factory=dict)

    def __str__(self) -> str:
        return self.text.rstrip("\n")

    __repr__ = __str__

    def __bool__(self) -> bool:
        """Whether the verdict is `same` and every limit holds, so that `assert result` cannot pass by mistake."""
        return self.verdict == Verdict.SAME and not self.unmet

    def assert_same(self) -> None:
        """Raises an AssertionError with the command's output, unless the verdict is `same` and every limit holds."""
        __tracebackhide__ = True
        if not self:
            raise AssertionError(str(self))

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Writes the result as one web page, and gives its path."""
        path = Path(path)
        # The ending keeps a slip of the hand from overwriting a model or a script.
        if path.suffix not in (".html", ".htm"):
            raise BadInputError(f"a report's name must end in .html, unlike {path}")
        path.write_text(describe(self)["html"], encoding="utf-8", errors="surrogateescape")
        return path


@dataclass
class RunResult:
    """The results of a run. A bfloat16 tensor comes as float32, which holds it exactly."""

    seed: int
    step_seconds: list[float]
    peak_rss_bytes: int
    # By step, the fetched values that have one element.
    scalars: list[dict[str, float]]
    # By step, the fetched values, whole.
    outputs: list[dict[str, NDArray[Any]]] = field(repr=False)
    # By rank and step, the values as each rank fetched them.
    rank_outputs: list[list[dict[str, NDArray[Any]]]] = field(repr=False)
    # The variables after the last step, whole.
    variables: dict[str, NDArray[Any]] = field(repr=False)


Message = TypeVar("Message")


def _from_field(kind: object, value: Any) -> object:
    if kind is Verdict:
        return list(Verdict)[value]
    for part in (kind, *typing.get_args(kind)):
        if isinstance(part, type) and dataclasses.is_dataclass(part):
            return [from_fields(part, item) for item in value] if isinstance(value, list) else from_fields(part, value)
    return value


def from_fields(kind: type[Message], fields: Fields) -> Message:
    given = {"pass_name" if name == "pass" else name: value for name, value in fields.items() if value is not None}
    hints = typing.get_type_hints(kind)
    return kind(**{name: _from_field(hints[name], value) for name, value in given.items() if name in hints})


def describe(result: CheckResult) -> Fields:
    """Has the checker put the result, as it is now, into `text` and `html`."""
    fields = dataclasses.asdict(result) | {"verdict": list(Verdict).index(result.verdict)}
    if blame := fields["blame"]:
        blame["pass"] = blame.pop("pass_name")
        if node := blame.pop("node"):
            blame["scope"] = f"the node '{node}'" + (f" of {blame['scope']}" if blame["scope"] else "")
    return _library.call("describe", fields.pop("_request"), fields)
