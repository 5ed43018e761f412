"""Applies passes to each rank's graph, and keeps a snapshot of it after every change."""

import functools
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx import Graph, GraphModule

from tandem._errors import BadInputError, Error
from tandem.torch._snapshot import Snapshot
from tandem.torch._tracing import Trace

# It edits the graph, or returns a new one, alone or as the `graph_module` of a PassResult.
Pass = Callable[[GraphModule], Any]

_MOST_FRAMES = 12


@dataclass
class Stage:
    """Every rank's graph, as the pass of this name has left it."""

    name: str
    graphs: list[Snapshot]


@dataclass
class PassCrash(Exception):
    name: str
    rank: int
    report: str
    location: str


def name_of(function: Pass) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


class Pipeline:
    """A pass that has parts, as Inductor's have, marks the end of each, so that blame can name the part."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        self.stages = [Stage("", [Snapshot.of(trace.graph) for trace in traces])]
        # The passes that have changed nothing on any rank.
        self.idle: list[str] = []
        self._traces = traces
        self._graphs = [trace.graph for trace in traces]

    def apply(self, function: Pass) -> None:
        if not callable(function):
            raise BadInputError(
                f"a pass is a function that edits a GraphModule, not {function!r}; tandem.check takes names"
            )

        def run(graph: GraphModule, _: Trace, __: Callable[[str, Snapshot], None]) -> Any:
            return function(graph)

        self.apply_in_parts(name_of(function), run)

    def apply_in_parts(
        self, name: str, run: Callable[[GraphModule, Trace, Callable[[str, Snapshot], None]], Any]
    ) -> None:
        """`run` calls its last argument with the name of each part, and the graph after it."""
        # For each part in turn, each rank's graph after it.
        parts: dict[tuple[int, str], dict[int, Snapshot]] = {}
        last = {}
        for rank, trace in enumerate(self._traces):
            marks: list[tuple[str, Snapshot]] = []
            try:
                with trace.rank:
                    result = run(self._graphs[rank], trace, lambda *mark, marks=marks: marks.append(mark))
            except (Error, PassCrash):
                raise
            except Exception as error:
                raise crash_of(name, rank, error) from error
            result = getattr(result, "graph_module", result)
            if isinstance(result, Graph):
                self._graphs[rank].graph = result
            self._graphs[rank] = result if isinstance(result, GraphModule) else self._graphs[rank]
            last[rank] = Snapshot.of(self._graphs[rank])
            for index, (part, graph) in enumerate(marks):
                parts.setdefault((index, part), {})[rank] = graph
        count = len(self.stages)
        for (_, part), graphs in sorted(parts.items()):
            self._add_stage(part, graphs)
        self._add_stage(name, last)
        if len(self.stages) == count:
            self.idle.append(name)

    def _add_stage(self, name: str, graphs: dict[int, Snapshot]) -> None:
        earlier = self.stages[-1].graphs
        if not all(graph.is_like(earlier[rank]) for rank, graph in graphs.items()):
            self.stages.append(Stage(name, list(earlier)))
        # The first stage is the reference side. Any other is brought up to date even if no change was seen.
        for rank, graph in graphs.items() if len(self.stages) > 1 else ():
            self.stages[-1].graphs[rank] = graph


def crash_of(name: str, rank: int, error: Exception) -> PassCrash:
    """The report has the end of the traceback, without the frame that called the pass."""
    frames = traceback.extract_tb(error.__traceback__)[1:][-_MOST_FRAMES:]
    frames = [frame for frame in frames if frame.filename != __file__]
    report = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
    return PassCrash(name, rank, report, f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "")
