"""`tensorplug profile`, on programs of several kinds."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from paths import BUILD
from profile_table import advice, ops

TOOL = BUILD / "tools" / "tensorplug"
PREAMBLE = "import os, sys, tensorplug as tp\nx = tp.ones(3, dtype=tp.float32)\n"


@pytest.fixture(autouse=True)
def _leaves_no_file(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORPLUG_PATH", str(BUILD / "tests" / "fixtures"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield
    assert not list(tmp_path.glob("tensorplug-profile-*"))


def profile(*arguments, status=0):
    done = subprocess.run(
        [TOOL, "profile", *arguments], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stderr
    return done


def python(script):
    return ["--", sys.executable, "-c", PREAMBLE + textwrap.dedent(script)]


def test_a_native_program_is_counted_with_its_children(tmp_path):
    demo = BUILD / "examples" / "demo-c"
    counts = []
    for command in ([demo], ["sh", "-c", '"$0" & "$0" & "$0"; wait', demo]):
        profile("--output", tmp_path / "table", "--", *command)
        lines = ops((tmp_path / "table").read_text(), "cpu:0")
        counts.append({key: line.calls for key, line in lines.items()})
    assert counts[0]
    assert counts[1] == {key: 3 * calls for key, calls in counts[0].items()}


@pytest.mark.parametrize(
    ("ending", "status"),
    [("sys.exit(3)", 3), ("os._exit(0)", 0), ("os.kill(os.getpid(), 9)", 137)],
)
def test_calls_and_status_survive_any_end_of_a_forked_process(ending, status):
    script = f"""
        tp.exp(x)
        child = os.fork()
        for _ in range(5000):
            tp.exp(x)
        if child:
            os.waitpid(child, 0)
        {ending}
    """
    assert ops(profile(*python(script), status=status).stdout, "cpu:0")["exp", "kernel"][0] == 10001


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_command_and_the_table_is_printed(number):
    script = "import time\ntp.exp(x)\nprint('ready', flush=True)\ntime.sleep(100)"
    with subprocess.Popen(
        [TOOL, "profile", *python(script)],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as tool:
        assert tool.stdout.readline() == "ready\n"
        tool.send_signal(number)
        assert ("exp", "kernel") in ops(tool.stdout.read(), "cpu:0")
    assert tool.returncode == 128 + number


def test_the_program_may_have_a_profile_of_its_own():
    script = """
        with tp.profile() as own:
            tp.exp(x)
        tp.exp(x)
        print(own, file=sys.stderr)
    """
    done = profile(*python(script))
    assert ops(done.stderr, "cpu:0")["exp", "kernel"].calls == 1
    assert ops(done.stdout, "cpu:0")["exp", "kernel"].calls == 2


def test_work_that_is_never_waited_for_is_counted_and_said_to_be_untimed():
    table = profile(*python("y = x.to_device('chip')\ny + y\nos._exit(0)")).stdout
    assert ops(table, "chip:0")["add", "kernel"].calls == 1
    assert "did not report: 2\n" in table  # That, and the copy.


@pytest.mark.peers
@pytest.mark.falls_back("*::* on chip:0")
def test_the_fallbacks_of_pytorch_and_onnx_show():
    script = """
        import numpy as np, onnx.parser, torch, tensorplug.onnx, tensorplug.torch
        t = torch.ones(10, 25).to(tensorplug.torch.device("chip"))
        for _ in range(2):
            torch.special.airy_ai(t + t)
        torch.compile(lambda t: torch.special.bessel_j0(t + t), backend="tensorplug")(t)
        try:
            torch.linalg.lu_factor(t[0])
        except RuntimeError as error:
            assert "2 or more dimensions" in str(error)
        model = onnx.parser.parse_model('''
            <ir_version: 8, opset_import: ["" : 17]>
            g (float[3] x) => (float[n] y) { y = Unique(x) }''')
        session = tensorplug.onnx.InferenceSession(model.SerializeToString(), device="chip")
        assert session.run(None, {"x": np.float32([2, 1, 2])})[0].tolist() == [1, 2]
    """
    table = profile(*python(script)).stdout
    lines = ops(table, "chip:0")
    airy = lines["aten::special_airy_ai", "PyTorch's CPU kernel"]
    assert (airy.calls, airy.moved, airy.shapes) == (2, "4.00 kB", "float32 [10, 25]")
    assert lines["aten::special_bessel_j0", "PyTorch's CPU kernel"].calls == 1
    assert lines["add", "kernel"].calls == 3
    assert lines["onnx::Unique", "front end's fallback"].shapes == "float32 [3]"
    assert "a mapping in the front end" in advice(table, "chip:0")["aten::special_airy_ai"]


def test_a_command_that_runs_no_op():
    assert profile("echo", "--output").stdout == "--output\nNo op ran.\n"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "give a command to run"),
        (["--"], 2, "give a command to run"),
        (["--fast", "--", "true"], 2, "unknown option --fast"),
        (["--output", "--", "true"], 2, "--output needs a file"),
        (["--output", "/missing/table", "true"], 1, "cannot write /missing/table: No such file"),
        (["--", "no-such-program"], 127, "cannot run no-such-program: No such file"),
        (["--", os.devnull], 126, "Permission denied"),
    ],
)
def test_it_names_what_is_wrong(arguments, status, cause):
    assert cause in profile(*arguments, status=status).stderr


def test_a_file_that_is_no_profile_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    done = subprocess.run(
        python("print(tp.sum(x).item())")[1:],
        env={**os.environ, "TENSORPLUG_PROFILE": str(tmp_path / "notes")},
        capture_output=True,
        text=True,
    )
    assert (done.stdout, (tmp_path / "notes").read_text()) == ("3.0\n", "mine")
    assert done.stderr.count("notes is not a profile") == 1
