"""`tensorplug bench` times the ops, shapes and dtypes that it is given."""

import re
import subprocess

import pytest

from bench_table import timed_rows
from paths import BUILD

TOOL = BUILD / "tools" / "tensorplug"
CHIP = BUILD / "tests" / "fixtures" / "tensorplug_chip.so"


def run(*words, status=0):
    done = subprocess.run([TOOL, *words], capture_output=True, text=True, check=False, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def calls_of(op, *arguments):
    """The op's line in a profile of the chip."""
    output = run("profile", "--", TOOL, "bench", CHIP, op, *arguments)
    return re.search(rf"^{op} .*", output.split("chip:0 took")[1], re.MULTILINE)[0]


def test_each_call_has_a_row_for_each_dtype():
    shapes = "[8, 33] [33, 4]; [2*3, 5] [5]"
    table = run("bench", CHIP, "matmul", "--dtype", "float32,bfloat16", "--shapes", shapes)
    assert re.findall(r"in (\w+);", table) == ["float32", "bfloat16"]
    rows = re.findall(r"^(.+?) +[\d.]+ [num]s +[\d.]+ [num]s", table, re.MULTILINE)
    assert rows == ["matmul [8,33] [33,4]", "matmul [6,5] [5]"] * 2


@pytest.mark.parametrize(
    ("op", "arguments", "seen"),
    [
        ("add", ["--dtype", "int32", "--shapes", "[3, 7] [7]"], "int32 [3, 7] [7]"),
        ("take", ["--shapes", "bfloat16 [8, 4] int32 [2] axis=0"], "bfloat16 [8, 4] int32 [2]"),
        ("top_k", ["--shapes", "[5] k=2 mode='smallest'"], "float32 [5]"),
        ("ones", ["--dtype", "bfloat16", "--shapes", "shape=[2, 9]"], "-> bfloat16 [2, 9]"),
        ("copy_from_device", ["--dtype", "bool", "--shapes", "[77]"], "bool [77]"),
    ],
)
def test_the_device_gets_those_types(op, arguments, seen):
    assert seen in calls_of(op, *arguments)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [("take", "[1,8] [4] axis=0"), ("linalg.cholesky", "[2,128,128]"), ("linalg.inv", "[128,128]")],
)
def test_the_inputs_suit_the_op(op, shapes):
    assert re.search(rf"{op} {re.escape(shapes)} +\d", run("bench", "cpu", op, "--shapes", shapes))


@pytest.mark.parametrize("op", ["exp", "zeros"])
def test_a_dtype_that_would_be_narrowed_is_not_timed(op):
    table = run("bench", CHIP, op, "--dtype", "float64")
    assert table.endswith("not supported: chip:0 does not hold float64\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--shapes", "[2]"], "--shapes needs an op"),
        (["exp", "--shapes"], "--shapes needs a value"),
        (["exp", "--shapes", ""], "expected a call"),
        (["exp", "--shapes", "[2, x]"], "expected a whole number before 'x]'"),
        (["exp", "--shapes", "[2, -1]"], "[2, -1] is negative or too large"),
        (["exp", "--shapes", "[2] axis=0"], "exp has no attribute 'axis'"),
        (["copy_to_device", "--shapes", "None"], "a copy takes one shape"),
        (["exp", "--dtype", "float"], "no dtype is named 'float'"),
        (["exp", "--fast"], "unknown option --fast"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, cause):
    assert cause in run("bench", "cpu", *arguments, status=2)


def test_it_times_the_ops_that_it_is_given():
    table = run("bench", "CPU(threads=1)", "where", "zeros", "bitwise_or")
    assert table.startswith("cpu(threads=1):0 beside cpu:0")
    assert list(timed_rows(table)) == ["where [65537] [65537] [65537]", "zeros"]
    assert "not supported" in table.splitlines()[-1]


def test_it_puts_a_wrapper_over_the_cpu():
    wrapper = BUILD / "tests" / "examples" / "tensorplug_logging.so"
    assert run("bench", wrapper, "exp").startswith("logging(cpu:0):0")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "name a plugin file or a device"),
        (["gpu"], 1, "no plugin of kind gpu"),
        (["missing.so"], 1, "missing.so: No such file"),
        (["cpu", "frobnicate"], 1, "no op is named frobnicate"),
    ],
)
def test_it_names_what_is_wrong(arguments, status, cause):
    assert cause in run("bench", *arguments, status=status)
