"""The base classes of tests. They take the same methods as those in Paddle's test/distributed_passes."""

import functools
import os
import random
import tempfile
import unittest
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import paddle
from paddle.distributed.passes import PassManager

import tandem
from tandem._errors import BadInputError
from tandem.paddle._rank import static_mode
from tandem.paddle._side import RankPrograms, build_side, count_ops, on_every_rank, require_outputs, write_side


class DistPassTestBase(unittest.TestCase):
    """Override get_model and apply_passes, and call check_main. Set the attributes in the class, or in init."""

    # With either of these, only the outputs are compared, within that tolerance. Otherwise rounding is measured.
    rtol: float | None = None
    atol: float | None = None
    equal_nan = False
    # What the passes claim, such as "exact" or "lowers-precision". By default they may round in another order.
    numerics: str | None = None
    ranks = 2
    # More keywords for tandem.check, such as `device` and `asserts`.
    options: Mapping[str, Any] = {}
    seed: int

    def setUp(self) -> None:
        mode = static_mode()
        mode.__enter__()
        self.addCleanup(mode.__exit__, None, None, None)
        given = int(os.environ.get("SEED") or 0)
        if not hasattr(type(self), "seed"):
            self.seed = given if given > 0 else random.SystemRandom().randrange(1, 1_000_000)
        self.init()

    def init(self) -> None:
        """Runs before each test."""

    def get_model(self, place: Any, **kwargs: Any) -> tuple[Any, Any, Any, Any, Any]:
        """Gives `main_prog, startup_prog, inputs, outputs, reader` for the rank paddle.distributed.get_rank().

        `inputs` and `outputs` are Values or names. `reader()` yields one batch for each step: an array for each input.
        """
        raise NotImplementedError("override get_model, or give check_main a `model`")

    def apply_passes(self, main_prog: Any, startup_prog: Any) -> Any:
        """Edits one rank's programs. It may return a Program or a Plan to run in place of `main_prog`."""
        raise NotImplementedError("override apply_passes, or give check_main `on_arguments` or `unsharded`")

    def check_main(
        self,
        model: Callable[..., tuple[Any, Any, Any, Any, Any]] | None = None,
        gpus: Sequence[int] | None = None,
        *,
        on_arguments: Mapping[str, Any] | None = None,
        unsharded: Mapping[str, Any] | None = None,
        expect: tandem.Verdict | str = "same",
        **kwargs: Any,
    ) -> tandem.CheckResult:
        """Runs the model without the passes and with them, and fails the test unless the verdict is `expect`.

        `model` stands in for get_model, which gets `kwargs`. `gpus` gives one rank for each of its items.
        `on_arguments` replace some of `kwargs` on the tested side, for a pass that acts while the model is built.
        With `unsharded`, the reference side is built for a single rank, and with those arguments.
        """
        __tracebackhide__ = True
        count = self.ranks if gpus is None else len(gpus)
        if count < 1:
            raise BadInputError(f"a check needs at least one rank, not {count}")
        build = functools.partial(model or self.get_model, paddle.CPUPlace(), **kwargs)
        has_passes = getattr(self.apply_passes, "__func__", None) is not DistPassTestBase.apply_passes
        rewrite = self.apply_passes if has_passes or (on_arguments is None and unsharded is None) else None
        if unsharded is None:
            reference = build_side(build, None, count, self.seed)
        else:
            reference = on_every_rank(build_side(functools.partial(build, **unsharded), None, 1, self.seed)[0], count)
        require_outputs(reference)
        tested = build_side(functools.partial(build, **(on_arguments or {})), rewrite, count, self.seed)

        result = self._compare(reference, tested, gpus, expect)
        result.off.op_counts |= count_ops(reference)
        result.on.op_counts |= count_ops(tested)
        is_unchanged = all(a.ops() == b.ops() for a, b in zip(reference, tested, strict=True))
        if is_unchanged and result.verdict == tandem.Verdict.SAME:
            self.fail("untested: the passes changed nothing on any rank; try a model where they apply")
        if result.verdict != tandem.Verdict(expect) or result.unmet:
            self.fail(f"expected the verdict '{tandem.Verdict(expect).value}' with SEED={self.seed}, but got\n{result}")
        return result

    def _compare(
        self,
        reference: list[RankPrograms],
        tested: list[RankPrograms],
        gpus: Sequence[int] | None,
        expect: tandem.Verdict | str,
    ) -> tandem.CheckResult:
        step_counts = [len(programs.batches) for programs in reference]
        if len(set(step_counts)) > 1:
            raise BadInputError(f"every rank's reader must give as many batches, but they give {step_counts}")
        whole = reference[0].rank.takes_whole_batch
        options: dict[str, Any] = {
            "ranks": len(reference),
            "feeds": [programs.batches for programs in reference[: 1 if whole else None]],
            "steps": step_counts[0],
            "seed": self.seed,
            "rtol": self.rtol,
            "atol": self.atol,
            "equal_nan": self.equal_nan,
            "numerics": self.numerics,
            "expect": expect,
        }
        if gpus is not None and self.options.get("device") == "cuda":
            options["gpus"] = ",".join(map(str, gpus))
        with tempfile.TemporaryDirectory(prefix="tandem-paddle-") as folder:
            off = write_side(reference, Path(folder, "off"))
            options["against"] = write_side(tested, Path(folder, "on"))
            return tandem.check(off, **(options | dict(self.options)))


class PassConflictChecker(DistPassTestBase):
    """Override get_model and pass_config. check_main then also fails if Paddle drops or reorders one of the passes."""

    def pass_config(self) -> Any:
        """Gives passes from paddle.distributed.passes.new_pass, in the order in which they should run."""
        raise NotImplementedError("override pass_config")

    def apply_passes(self, main_prog: Any, startup_prog: Any) -> None:
        config = self.pass_config()
        wanted = list(config) if isinstance(config, list | tuple) else [config]
        applied = PassManager(wanted, auto_solve_conflict=True).apply([main_prog], [startup_prog]).passes
        if list(map(id, applied)) != list(map(id, wanted)):
            names = [[each.name for each in passes] for passes in (wanted, applied)]
            self.fail(f"the passes conflict: of {names[0]}, Paddle applies {names[1]}")
