"""Runs a short form of the benchmark. It checks results and arithmetic, never a speed."""

import importlib
import re
import subprocess
import sys

import pytest

from paths import ROOT

BENCH = ROOT / "bench"


@pytest.fixture
def run(tmp_path):
    """Runs one round of the rows that match any of `work`, and gives the table."""

    def run(groups, work, *options):
        command = [sys.executable, BENCH / "run.py", *groups, "--rounds", "1", *options]
        command += ["--match", "|".join(work), "--chart", tmp_path / "chart.svg"]
        return subprocess.check_output(command, text=True, timeout=300)

    return run


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module("harness")


@pytest.mark.parametrize(
    ("ours", "suffices", "target", "met"),
    [(4, None, 0, True), (5, None, 0, False), (5, 0.4, 0, True), (4, None, 0.6, False)],
)
def test_a_case_is_held_to_the_best_peer_and_the_limit(ours, suffices, target, met, harness):
    def taking(seconds):
        return harness.Gauge(lambda: seconds)

    limit = harness.Limit({"a": taking(2), "b": taking(3)}, 8e9, "GB/s", target, suffices)
    peers = {"slow": taking(9), "best": taking(2), "out of the race": taking(99)}
    result = harness.measure(harness.Case("", 2, taking(ours), peers, limit=limit, rounds=4))
    assert (result.peer, result.ratio, result.share) == ("best", ours / 2, 2 / ours)
    assert (result.limit, result.met) == ("4 GB/s", met)


@pytest.mark.peers
@pytest.mark.falls_back("* on acme:*")
def test_the_rows_of_growth_run(run):
    work = ["iterating on parallel", "a jitted write", "v on a plugin", "memory of jvp"]
    table = run(["growth"], work)
    for name in work:
        assert re.search(rf"{name}.* \d\.\d\d +1\.50", table, re.MULTILINE), table


@pytest.mark.peers
def test_it_prints_a_table_and_draws_a_chart(run, tmp_path):
    chart = tmp_path / "chart.svg"
    work = ["from C", "import and", "1 x 768 x 3072$", "softmax, axis 0, 64 Ki", "add, 16 Mi"]
    table = run(["overhead", "matmul", "stream"], work, "--threads", "all")
    for name in work:
        assert re.search(rf"{name.rstrip('$')}.* \d\.\d\d +\d\.\d\d", table), table
        assert name.rstrip("$") in chart.read_text()
    assert re.search(r"add, 16 Mi.* \d+% of \d+ GB/s", table)
    assert "geometric mean" in table


@pytest.mark.peers
def test_the_rows_of_attention_and_of_narrow_products_run(run):
    work = ["9 heads on 3, 128 tokens", "uint8 1 x 768 x 3072, b constant", "groups of 128"]
    table = run(["attention", "quantized"], work, "--threads", "1")
    for name in work:
        assert re.search(rf"{name}.* \d\.\d\d +1\.05", table), table


@pytest.mark.peers
def test_the_survey_covers_the_table(tmp_path):
    script = """if True:
        import survey, tensorplug as tp
        timed = {case.name.partition(",")[0] for case in survey.cases(8, 1)}
        print(sorted(set(tp._core.op_names()) - timed - survey.WITHOUT_PEER))
    """
    assert subprocess.check_output([sys.executable, "-c", script], cwd=BENCH, text=True) == "[]\n"
    command = [sys.executable, BENCH / "run.py", "tiny", "--match", "^tril"]
    table = subprocess.check_output([*command, "--chart", tmp_path / "chart.svg"], text=True)
    assert re.search(r"tril, int32, 4 x 4.* \d\.\d\d +2\.00", table), table
    assert "int32, 4 x 4, 1 thread" in (tmp_path / "survey.svg").read_text()


@pytest.mark.peers
def test_the_rows_of_halves_and_of_the_language_model_run(run):
    work = ["float16 4 x 768 x 3072, b transposed", "bfloat16, decoding", "int4, memory"]
    table = run(["half", "chat"], work, "--threads", "1")
    for name in work:
        assert re.search(rf"{name}.* \d\.\d\d +1\.\d\d", table), table
