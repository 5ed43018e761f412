"""Has the checker compare graphs, and finds the pass and the node at fault."""

import dataclasses
import os
import tempfile
from collections.abc import Sequence

from tandem import _calls
from tandem._errors import BadInputError
from tandem._library import Fields
from tandem._progress import ProgressBar
from tandem._results import Blame, CheckResult, Verdict
from tandem.torch._blame import blame_node, place_blame
from tandem.torch._lowering import Decompositions
from tandem.torch._passes import Stage
from tandem.torch._sides import GraphFault, RankProgram, Sides, write_arguments
from tandem.torch._snapshot import Snapshot
from tandem.torch._tracing import Trace
from tandem.torch._unsharded import placed_in


def is_fault(result: CheckResult) -> bool:
    return result.verdict in (Verdict.DIFFERENT, Verdict.FAILED)


def lower_reference(sides: Sides, traces: Sequence[Trace], graphs: Sequence[Snapshot]) -> list[RankProgram]:
    try:
        return sides.lower("off", traces, graphs)
    except GraphFault as fault:
        raise BadInputError(f"before any pass, {_sentence(fault, graphs[fault.rank])}") from fault


def _sentence(fault: GraphFault, graph: Snapshot) -> str:
    location = graph.locations.get(fault.node)
    return f"on rank {fault.rank}, the node '{fault.node}'{f' ({location})' if location else ''} {fault.deed}"


@dataclasses.dataclass
class Comparison:
    """`request` has the fields that the user's keywords give, and a seed."""

    request: Fields
    decompositions: Decompositions
    bar: ProgressBar

    def of_stages(self, traces: Sequence[Trace], stages: Sequence[Stage]) -> CheckResult:
        """Compares the last stage with the first. A fault is blamed on the pass after the last right stage."""
        whole = self._of_graphs(traces, stages[0], stages[-1], self.request)
        if not is_fault(whole) or len(stages) == 2:
            return whole
        with tempfile.TemporaryDirectory(prefix="tandem-", dir=self.request["temporary_folder"]) as scratch:
            request = self.request | {"temporary_folder": scratch, "asserts": []}
            index, result = len(stages) - 1, whole
            while index > 1 and is_fault(earlier := self._of_graphs(traces, stages[0], stages[index - 1], request)):
                index, result = index - 1, earlier
            # Against the stage just before, nothing differs but what this pass has done.
            if index > 1 and is_fault(alone := self._of_graphs(traces, stages[index - 1], stages[index], request)):
                result = alone
        return dataclasses.replace(
            result, reproduction=whole.reproduction, off=whole.off, on=whole.on, unmet=whole.unmet
        )

    def with_unsharded(self, whole: Trace, traces: Sequence[Trace], graphs: Sequence[Snapshot]) -> CheckResult:
        """Every rank runs the whole model as its reference side, and takes its own part of the whole batch."""
        sides = Sides(len(traces), self.decompositions, self.request["seed"], feeds_whole_inputs=True)
        wholes = [whole] * len(traces)
        reference = lower_reference(sides, wholes, [Snapshot.of(whole.graph)] * len(traces))
        try:
            # Two traces give the same names to different nodes, so blame must not compare those.
            tested = sides.lower("on", [placed_in(whole, trace) for trace in traces], graphs, names_values=False)
        except GraphFault as fault:
            return self._failed(fault, "sharding", None, graphs[fault.rank])
        result = self._run(sides, reference, tested, self.request, ("unsharded", "sharded"))
        if blame := result.blame:
            program = tested[max(blame.rank, 0)]
            blame.pass_name = "sharding"
            place_blame(blame, blame.scope or program.program.node_of_value.get(blame.tensor, ""), None, program.graph)
        return result

    def _of_graphs(self, traces: Sequence[Trace], before: Stage, after: Stage, request: Fields) -> CheckResult:
        sides = Sides(len(traces), self.decompositions, request["seed"])
        reference = lower_reference(sides, traces, before.graphs)
        try:
            tested = sides.lower("on", traces, after.graphs)
            for rank, (old, new) in enumerate(zip(reference, tested, strict=True)):
                for name in new.written_attributes.keys() - old.written_attributes.keys():
                    raise GraphFault(
                        rank, new.written_attributes[name], f"overwrites '{name}', which the next step needs"
                    )
        except GraphFault as fault:
            sides.require_supported()
            return self._failed(fault, after.name, before.graphs[fault.rank], after.graphs[fault.rank])
        result = self._run(sides, reference, tested, request, ("without the passes", "with them"))
        if result.blame:
            result.blame.pass_name = after.name
            blame_node(result.blame, before.graphs, tested)
            if result.verdict == Verdict.FAILED:
                result.blame.tensor = ""
        shown = max(result.blame.rank, 0) if result.blame else 0
        result.ir_before, result.ir_after = before.graphs[shown].text, after.graphs[shown].text
        return result

    def _run(
        self,
        sides: Sides,
        reference: list[RankProgram],
        tested: list[RankProgram],
        request: Fields,
        labels: tuple[str, str],
    ) -> CheckResult:
        sides.require_supported()
        with tempfile.TemporaryDirectory(prefix="tandem-", dir=request["temporary_folder"]) as folder:
            files = write_arguments(folder, [each.trace for each in reference])
            files["model"] = sides.write(os.path.join(folder, "before{rank}.tdm"), reference, tested)
            files["against"] = sides.write(os.path.join(folder, "after{rank}.tdm"), tested, reference)
            plugins = [*request.get("plugins", []), *sides.plugins]
            result = _calls.check_request(request | files | {"plugins": plugins, "ranks": len(tested)}, self.bar)
        # The checker speaks of two model files, and of flags.
        wordings = {
            " in the model,": f" {labels[0]},",
            " in the other": f" {labels[1]}",
            "the other model": "the tested side",
            "--numerics lowers-precision": 'numerics="lowers-precision"',
            "declares kReassociates": 'takes numerics="reassociates"',
        }
        for theirs, ours in wordings.items():
            result.message = result.message.replace(theirs, ours)
        if result.verdict == Verdict.SAME:
            result.not_covered.append("other sizes and numbers of ranks, since a graph is traced for its own")
        return result

    def _failed(self, fault: GraphFault, name: str, before: Snapshot | None, after: Snapshot) -> CheckResult:
        blame = Blame(pass_name=name, rank=fault.rank)
        place_blame(blame, fault.node, before, after)
        texts = {"ir_before": before.text if before else "", "ir_after": after.text}
        return CheckResult(Verdict.FAILED, _sentence(fault, after), self.request["seed"], blame=blame, **texts)  # type: ignore[arg-type]
