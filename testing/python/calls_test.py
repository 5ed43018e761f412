"""The package without any framework."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tandem

ROOT = Path(__file__).parents[2]
# Under Bazel the plugin is beside its sources.
FAULTS = next(str(path) for folder in (ROOT, ROOT / "bazel-bin") for path in folder.glob("testing/faults/planted*.so"))
WRONG = {"ranks": 2, "plugins": [FAULTS], "passes": ["faults.averaged_bucket"], "shrink": 0, "seed": 1}


def module(dtype, shape="2,3", op="add(%x, %x)"):
    return f'tandem 2\nmain {{\n%x = input "x" : {dtype}[{shape}]\n%y = {op}\noutput "y" %y\n}}'.encode()


def test_a_sound_pass_is_the_same(tmp_path):
    result = tandem.check("gpt:size=tiny", ranks=2, passes=["fuse_all_reduce"], asserts="all_reduce<=1")
    result.assert_same()
    assert result and result.verdict == "same" and result.verdict is tandem.Verdict.SAME
    assert result.bit_exact and result.blame is None and result.margin.share == 0
    assert result.on.count("all_reduce") == 1 < result.off.count("all_reduce")
    page = result.report(tmp_path / "report.html").read_text()
    assert "fuse_all_reduce" in page and "<svg" in page and "<ins>" in page
    with pytest.raises(tandem.BadInputError, match="must end in .html"):
        result.report(tmp_path / "model.py")


def test_a_fault_is_blamed_and_replays():
    result = tandem.check("mlp", **WRONG)
    assert not result and result.verdict == "different"
    assert (result.blame.pass_name, result.blame.op) == ("faults.averaged_bucket", "all_reduce")
    assert tandem.replay(result.reproduction.folder).blame.tensor == result.blame.tensor


def test_only_same_within_its_limits_passes():
    idle = tandem.check("mlp", passes="fuse_all_reduce")
    costly = tandem.check("mlp", mesh={"dp": 2}, passes="fuse_all_reduce", asserts=["all_reduce<=0"])
    for result, words in [(idle, "untested: "), (costly, "'all_reduce<=0' does not hold")]:
        assert not result
        with pytest.raises(AssertionError, match=words):
            result.assert_same()


def test_pytest_shows_what_the_command_prints(tmp_path):
    (tmp_path / "my_test.py").write_text(f"import tandem\ndef test(): tandem.check('mlp', **{WRONG}).assert_same()")
    shown = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True).stdout
    flags = ["--ranks=2", "--plugin", FAULTS, "--pass=faults.averaged_bucket", "--shrink=0", "--seed=1"]
    command = subprocess.run([sys.executable, "-m", "tandem", "check", "mlp", *flags], capture_output=True, text=True)
    assert command.returncode == 1
    lines = command.stdout.splitlines()[:8]
    assert lines[0].startswith("different: ") and all(line in shown for line in lines)
    assert "_results.py" not in shown


def test_a_tolerance_chooses_the_fixed_rule():
    assert tandem.check("mlp", ranks=2, passes=["gradient_merge"], rtol=1e-3).rule == "fixed"


def test_fuzzing():
    result = tandem.fuzz(passes=["simplify"], cases=20, seed=1)
    assert result.verdict == "same" and result.fuzz.cases == 20 and result.fuzz.fired["simplify"] > 0


@pytest.mark.parametrize(
    ("dtype", "x"),
    [
        ("f32", np.arange(6, dtype=np.float32).reshape(3, 2).T),
        ("f64", np.arange(6, dtype=">f8").reshape(2, 3)),
        ("f16", np.arange(12, dtype=np.float16).reshape(2, 6)[:, ::2]),
        ("i64", [[1, 2, 3], [4, 5, 2**40]]),
        ("u8", np.ones((2, 3), np.uint8)),
    ],
)
def test_arrays_go_in_and_come_out(dtype, x):
    y = tandem.run(module(dtype), feeds={"x": x}).outputs[0]["y"]
    assert y.dtype.name == np.asarray(x).dtype.name
    np.testing.assert_array_equal(y, 2 * np.asarray(x))


def test_scalars_empty_arrays_bools_and_bfloat16():
    assert tandem.run(module("f32", ""), feeds={"x": np.float32(2)}).scalars == [{"y": 4.0}]
    assert tandem.run(module("f32", "0,3"), feeds={"x": np.ones((0, 3), np.float32)}).outputs[0]["y"].shape == (0, 3)
    assert tandem.run(module("bool", "2", "not(%x)"), feeds={"x": [True, False]}).outputs[0]["y"].tolist() == [0, 1]
    with pytest.warns(UserWarning, match="Converted the feed 'x'"):
        assert tandem.run(module("bf16", "2"), feeds={"x": [1.5, -3.0]}).outputs[0]["y"].tolist() == [3, -6]


def test_feeds_by_rank_and_step():
    feeds = [[{"x": [rank + step]} for step in (0, 10)] for rank in (1, 2)]
    result = tandem.run(module("i64", "1", "all_reduce(%x)"), ranks=2, steps=2, feeds=feeds)
    assert [step["y"].tolist() for step in result.rank_outputs[1]] == [[3], [23]]


def test_a_run_trains_and_saves(tmp_path):
    result = tandem.run("mlp", steps=5, seed=3, save=tmp_path / "mlp.safetensors")
    assert result.seed == 3 and len(result.scalars) == 5 and result.variables["fc1.weight"].ndim == 2
    assert (tmp_path / "mlp.safetensors").exists()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tandem.check("mlp", pases=["dce"]), TypeError, "did you mean 'passes'"),
        (lambda: tandem.run("mlp", numerics="exact"), TypeError, "unexpected keyword 'numerics'"),
        (lambda: tandem.check("mlp", passes=["fuse_al_reduce"]), tandem.BadInputError, "fuse_all_reduce"),
        (lambda: tandem.check("mlp", passes=[print]), tandem.BadInputError, "unlike <built-in"),
        (lambda: tandem.check("mlp", ranks="two"), tandem.BadInputError, "'ranks'"),
        (lambda: tandem.check("mlp", expect="equal"), tandem.BadInputError, "a verdict is same"),
        (lambda: tandem.check(object()), tandem.BadInputError, "tandem.torch.check"),
        (lambda: tandem.run("mlp", seed=2**70), tandem.BadInputError, "64 bits"),
        (lambda: tandem.run("absent.tdm"), tandem.BadInputError, "absent.tdm"),
        (lambda: tandem.run(module("f32"), feeds={"x": ["a"]}), tandem.BadInputError, "no element type"),
        (lambda: tandem.run(module("f32"), feeds=[np.ones(3)]), tandem.BadInputError, "by the names of inputs"),
        (lambda: tandem.run(module("f64", "", "log(%x)"), feeds={"x": -1.0}, check_nan=True), tandem.RunError, "NaN"),
        (lambda: tandem.replay("absent"), tandem.BadInputError, "absent"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_threads_may_call_at_once():
    with ThreadPoolExecutor(3) as pool:
        assert [result.seed for result in pool.map(lambda seed: tandem.run("mlp", seed=seed), [1, 2, 3])] == [1, 2, 3]


def test_the_progress_bar_is_shown_and_erased(capsys):
    tandem.fuzz(passes=["simplify"], seconds=1, progress=True)
    shown = capsys.readouterr().err
    assert "===" in shown and shown.endswith(" \r")
    tandem.run("mlp")
    assert capsys.readouterr().err == ""


def processes_with(marker):
    """Gives the programs of the processes whose environment has the marker."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if marker.encode() in (folder / "environ").read_bytes():
                found.append((folder / "cmdline").read_text().split("\0")[0])
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("kill", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)]
)
def test_an_interrupted_call_leaves_nothing(tmp_path, kill, number):
    script = (
        "import signal, tandem; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "tandem.run('gpt:size=tiny', ranks=2, steps=10**7)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    marker = f"TMPDIR={tmp_path}\0"
    with subprocess.Popen(
        [sys.executable, "-c", script], env=environment, start_new_session=True, stderr=subprocess.PIPE
    ) as user:
        wait_until(lambda: sum("tandem-worker" in program for program in processes_with(marker)) >= 2)
        kill(user.pid, number)
        user.wait()
        if number == signal.SIGKILL:
            wait_until(lambda: not processes_with(marker))
        else:
            assert user.stderr.read().endswith(b"KeyboardInterrupt\n")
    assert processes_with(marker) == [] and list(tmp_path.iterdir()) == []


def test_the_prefix_has_the_sdk():
    assert (tandem.prefix() / "include/tandem/tandem.h").exists()
