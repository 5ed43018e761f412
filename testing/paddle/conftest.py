import paddle
import pytest


@pytest.fixture
def static_mode():
    paddle.enable_static()
    # Paddle's executor would otherwise reuse a buffer that an op has written in place, although it is to be fetched.
    paddle.set_flags({"FLAGS_pir_apply_inplace_pass": False})
    yield
    paddle.disable_static()
