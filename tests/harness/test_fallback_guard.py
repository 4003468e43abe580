"""The guards of pytest and GoogleTest fail the tests that fall back unasked, and no others."""

import os
import subprocess
import sys
from xml.etree import ElementTree

CASES = """
import subprocess, sys, threading
import pytest
import tensorplug as tp

SCRIPT = "import tensorplug as tp; tp.floor(tp.asarray([1.5], device='compiler'))"

def fall_back():
    exec(SCRIPT)

@pytest.fixture(scope="module")
def falling_fixture():
    fall_back()

@pytest.mark.falls_back("floor on compiler:*")
def test_passes_if_it_asks():
    fall_back()
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)

def test_passes_on_three_hooks():
    tp.floor(tp.asarray([1.5], device="parallel(cpu, copyonly)"))

def test_fails_after_the_only_warning():
    fall_back()

def test_fails_on_another_thread():
    thread = threading.Thread(target=fall_back)
    thread.start()
    thread.join()

def test_fails_in_a_child_process():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)

def test_fails_in_a_fixture(falling_fixture):
    pass

@pytest.mark.falls_back("ceil on compiler:*")
def test_fails_if_it_asks_for_another_op():
    fall_back()

@pytest.mark.falls_back("* on compiler:*", but=["floor on *"])
def test_fails_if_it_asks_for_all_other_ops():
    fall_back()

def test_passes_again_without_a_fallback():
    tp.floor(tp.asarray([1.5]))
"""


def check_report(report, num_cases):
    cases = list(ElementTree.parse(report).iter("testcase"))
    assert len(cases) == num_cases
    for case in cases:
        name = f"{case.get('classname')}.{case.get('name')}"
        problems = [each.text for each in case if each.tag in ("failure", "error")]
        assert len(problems) == ("fails" in name.lower()), (name, problems)
        assert all("fell back to the CPU: floor on " in text for text in problems), name


def test_pytest(build, tmp_path):
    (tmp_path / "test_cases.py").write_text(CASES)
    environment = {**os.environ, "TENSORPLUG_PATH": str(build / "tests" / "fixtures")}
    del environment["TENSORPLUG_TEST_FALLBACK_LOG"]  # Or this test would fail too.
    command = [sys.executable, "-m", "pytest", "-p", "fallback_guard", "--junitxml=report.xml"]
    assert subprocess.run(command, cwd=tmp_path, env=environment).returncode == 1
    check_report(tmp_path / "report.xml", CASES.count("def test_"))


def test_the_guard_is_on_in_this_run(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("fallback_guard")


def test_googletest(build, tmp_path):
    program = build / "tests" / "harness" / "fallback_guard_cases"
    assert subprocess.run([program, f"--gtest_output=xml:{tmp_path}/report.xml"]).returncode == 1
    check_report(tmp_path / "report.xml", 6)
