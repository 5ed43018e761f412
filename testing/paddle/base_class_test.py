"""Uses the base classes as a test of a pass would, and as one with a mistake in it would."""

import os

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle import _C_ops as ops
from paddle.distributed.passes import new_pass
from paddle.distributed.passes.pass_base import PassBase, register_pass
from passes_test import model_of

import tandem
from tandem.paddle import DistPassTestBase, PassConflictChecker, set_ring


def first(program, name):
    return next(op for op in program.global_block().ops if op.name() == name)


def bypass(op):
    op.result(0).replace_all_uses_with(op.operand_source(0))
    op.erase()


def set_scale(program, factor):
    scale = first(program, "pd_op.scale")
    with paddle.static.program_guard(program):
        paddle.pir.set_insertion_point(scale)
        scale.operand(1).set_source(paddle.full([1], factor))


class Case(DistPassTestBase):
    def get_model(self, place, function=lambda x: ops.all_reduce(paddle.nn.Linear(4, 2)(x), 0, 0) * 2):
        return model_of(function, x=[3, 4])

    def apply_passes(self, main_prog, startup_prog):
        self.edit(main_prog)


class TestVerdicts(Case):
    def test_a_wrong_pass_fails_the_test_and_leaves_a_reproduction(self):
        self.edit = lambda program: bypass(first(program, "pd_op.all_reduce"))
        with pytest.raises(AssertionError, match=r"(?s)SEED=\d+.*different: 'output_0'.*base_class_test.py") as caught:
            self.check_main()
        folder = str(caught.value).split("tandem replay ")[1].split()[0]
        assert tandem.replay(folder).verdict == "different"

    def test_a_pass_that_changes_nothing_fails_the_test(self):
        self.edit = lambda program: None
        for self.rtol in (None, 1e-3):
            with pytest.raises(AssertionError, match="untested"):
                self.check_main()

    def test_a_bias_that_starts_at_zero_cannot_be_dropped(self):
        self.edit = lambda program: bypass(first(program, "pd_op.add"))
        assert self.check_main(expect="different").situation.startswith("aged")

    def test_ranks_get_different_batches(self):
        self.edit = lambda program: bypass(first(program, "pd_op.all_reduce"))
        self.check_main(function=lambda x: ops.all_reduce(x, 0, 1) * 2, expect="different")

    def test_an_output_that_one_rank_loses(self):
        self.edit = lambda program: dist.get_rank() == 1 and first(program, "builtin.shadow_output").erase()
        assert "'output_0' on rank 1" in self.check_main(function=lambda x: x * 2, expect="different").message

    def test_a_collective_that_one_rank_lacks(self):
        self.edit = lambda program: dist.get_rank() == 1 and bypass(first(program, "pd_op.all_reduce"))
        assert "all_reduce" in self.check_main(expect="failed").message

    def test_a_tolerance_replaces_the_measured_rule(self):
        self.edit = lambda program: set_scale(program, 2.002)
        assert self.check_main(expect="different").rule == "measured"
        self.rtol = 2e-3
        assert self.check_main().rule == "fixed"
        self.rtol = 5e-4
        self.check_main(expect="different")
        self.atol = 1.0
        self.check_main()

    def test_equal_nan(self):
        def root_of_negative(x):
            return (-1 - x.abs()).sqrt()

        self.edit = lambda program: set_scale(program, -2)
        self.rtol = 1e-5
        self.check_main(function=root_of_negative, expect="different")
        self.equal_nan = True
        self.check_main(function=root_of_negative)

    def test_options_reach_the_check(self):
        self.edit = lambda program: set_scale(program, 2)
        self.options = {"device": "sim", "asserts": ["all_reduce<=0"]}
        with pytest.raises(AssertionError, match="all_reduce<=0"):
            self.check_main()

    def test_untested_can_be_expected(self):
        self.edit = lambda program: None
        self.check_main(expect="untested")


class TestRanks(DistPassTestBase):
    def test_each_rank_is_built_in_turn_and_the_process_is_left_as_it_was(self):
        seen, environment = [], dict(os.environ)

        def model(place, factor=1):
            seen.append((dist.get_rank(), dist.get_world_size(), os.environ["SEED"]))
            return model_of(lambda x: x * factor * (2 / factor), x=[2])

        self.check_main(model, gpus=[4, 5, 6], on_arguments={"factor": 2})
        assert seen == [(rank, 3, str(self.seed)) for rank in range(3)] * 2
        assert (dist.get_rank(), dist.get_world_size(), dict(os.environ)) == (0, 1, environment)

    def test_one_id_names_each_ranks_own_ring(self):
        def model(place, rings=None):
            def total(x):
                for ring_id, groups in enumerate(rings or [], 1):
                    set_ring(ring_id, next(group for group in groups if dist.get_rank() in group))
                    x = ops.all_reduce(x, ring_id, 0)
                return x if rings else ops.all_reduce(x, 0, 0)

            return model_of(total, x=[5])

        self.ranks = 4
        rows, columns = [[0, 1], [2, 3]], [[0, 2], [1, 3]]
        self.check_main(model, on_arguments={"rings": [rows, columns]})
        self.check_main(model, on_arguments={"rings": [rows, rows]}, expect="different")

    def test_an_unsharded_model_is_alone_in_its_rings(self):
        def model(place):
            return model_of(lambda x: ops.all_reduce(x / dist.get_world_size(), 0, 0), x=[5])

        self.check_main(model, unsharded={})


class TestMistakes(Case):
    def init(self):
        self.edit = lambda program: set_scale(program, 2)

    def assert_refused(self, message, changes, error=tandem.BadInputError):
        def model(place):
            parts = zip(["main", "startup", "inputs", "outputs", "reader"], self.get_model(place), strict=True)
            return tuple((dict(parts) | changes).values())

        with pytest.raises(error, match=message):
            self.check_main(model)

    def test_readers(self):
        x = np.zeros([3, 4], "float32")
        self.assert_refused("no batch", {"reader": lambda: []})
        self.assert_refused(r"2 arrays in a batch, but the inputs are \['x'\]", {"reader": lambda: [[x, x]]})
        self.assert_refused(r"as many batches.*\[1, 2\]", {"reader": lambda: [[x]] * (dist.get_rank() + 1)})
        self.assert_refused(r"shape \[2,4\]", {"reader": lambda: [[x[:2]]]})

    def test_an_output_that_no_rank_has(self):
        self.assert_refused("'logits'", {"outputs": ["logits"]})

    def test_a_weight_with_no_first_value(self):
        self.assert_refused("linear_0.* a first value", {"startup": paddle.static.Program()})

    def test_rings(self):
        with pytest.raises(tandem.BadInputError, match="set_ring"):
            self.check_main(function=lambda x: ops.all_reduce(x, 7, 0) * 2)
        with pytest.raises(tandem.BadInputError, match=r"ring 7 cannot be \[0, 2\]"):
            self.check_main(function=lambda x: set_ring(7, [0, 2]))
        with pytest.raises(tandem.BadInputError, match="only inside get_model"):
            set_ring(7, [0, 1])

    def test_unsupported_ops_are_listed_with_their_lines(self):
        with pytest.raises(tandem.UnsupportedError, match=r"(?s)atan: 1 node.*base_class_test.py:\d+.*lgamma: 2 nodes"):
            self.check_main(function=lambda x: x.atan().lgamma().lgamma() * 2)

    def test_an_unsupported_op_from_a_pass_is_no_verdict(self):
        def add_lgamma(program):
            scale = first(program, "pd_op.scale")
            with paddle.static.program_guard(program):
                paddle.pir.set_insertion_point(scale)
                scale.operand(0).set_source(scale.operand_source(0).lgamma())

        self.edit = add_lgamma
        with pytest.raises(tandem.UnsupportedError, match="lgamma"):
            self.check_main(expect="failed")


class SetScale(PassBase):
    def _check_self(self):
        return True

    def _check_conflict(self, other):
        """Says whether this pass may run after the other."""
        return other.factor > self.factor

    def _apply_single_impl(self, main_program, startup_program, context):
        set_scale(main_program, self.factor)


@register_pass("double")
class Double(SetScale):
    factor = 2


@register_pass("triple")
class Triple(SetScale):
    factor = 3


class TestConflicts(PassConflictChecker):
    get_model = Case.get_model

    def pass_config(self):
        return self.passes

    def test_passes_run_in_their_order(self):
        self.passes = [new_pass("triple"), new_pass("double")]
        self.check_main()
        self.passes.pop()
        self.check_main(expect="different")

    def test_a_conflict_fails_the_test(self):
        self.passes = [new_pass("double"), new_pass("triple")]
        with pytest.raises(AssertionError, match="the passes conflict"):
            self.check_main()
