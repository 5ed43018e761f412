"""Checks PyTorch's FX passes, and parallel plans, on a CPU and in one process. docs/pytorch.md describes it.

def build(mesh):
    return model, inputs

tandem.torch.check(build, mesh={"dp": 2}, passes=[my_pass]).assert_same()
"""

from tandem.torch._calls import check, compare, run
from tandem.torch._fake_rank import fake_rank

__all__ = ["check", "compare", "fake_rank", "run"]
