"""Checks PaddlePaddle's passes, with test classes that have the shape of Paddle's own.

    class TestMyPass(tandem.paddle.DistPassTestBase):
        def get_model(self, place): ...
        def apply_passes(self, main_prog, startup_prog): ...
        def test_main(self):
            self.check_main()

docs/paddle.md describes this package.
"""

from tandem.paddle._auto_parallel import to_static
from tandem.paddle._rank import set_ring
from tandem.paddle._test_case import DistPassTestBase, PassConflictChecker

__all__ = ["DistPassTestBase", "PassConflictChecker", "set_ring", "to_static"]
