"""The array API tests that SciPy and scikit-learn ship pass on the scaffolded plugin as on `cpu`.

Some fail on every device, mostly since they expect one of the namespaces that their library lists.
So a test that fails on the plugin is run on `cpu`, and must fail there too.
"""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [pytest.mark.peers, pytest.mark.falls_back("* on minimal:*")]

# These write through views.
IN_CI = ["scipy/signal/tests/test_signaltools.py", "sklearn/mixture"]
WHOLE = ["scipy", "sklearn"]

HAS_ARRAY_API_TESTS = {
    "scipy": re.compile(r"def test\w*\([^)]*\bxp\b"),
    "sklearn": re.compile("yield_namespace|check_array_api|parametrize_with_checks"),
}


@pytest.fixture
def run_suite(build, tmp_path):
    def run(part, device, among=None):
        """Returns the outcome of each test, by its id."""
        library = part.split("/")[0]
        site = Path(find_spec(library).origin).parents[1]
        files = [site / part] if part.endswith(".py") else sorted((site / part).rglob("test_*.py"))
        command = [sys.executable, "-m", "pytest", "-plibrary_suites", "-pno:cacheprovider", "-q"]
        command += [f"--config-file={os.devnull}", f"--rootdir={site}", "--tb=native"]
        command += ["--disable-warnings", "--outcomes=outcomes.json"]
        if part in IN_CI:
            command += ["-m", "not slow"]
        if among:
            (tmp_path / "among.json").write_text(json.dumps(among))
            command.append("--among=among.json")
            files = sorted({site / test.partition("::")[0] for test in among})
        files = [file for file in files if HAS_ARRAY_API_TESTS[library].search(file.read_text())]
        environment = {
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]]),
            "SCIPY_ARRAY_API": "1",
            "TENSORPLUG_DEVICE": device,
            "TENSORPLUG_PATH": str(build / "tests" / "examples"),
        }
        result = subprocess.run(
            command + files,
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode in (0, 1), result.stdout[-5000:] + result.stderr[-5000:]
        return json.loads((tmp_path / "outcomes.json").read_text())

    return run


@pytest.mark.parametrize(
    "part", [*IN_CI, *(pytest.param(part, marks=pytest.mark.long) for part in WHOLE)]
)
def test_the_plugin_passes_what_the_cpu_does(part, run_suite):
    outcomes = run_suite(part, "minimal")
    failures = {test: f"{test} {why}" for test, why in outcomes.items() if why.startswith("failed")}
    passed = list(outcomes.values()).count("passed")
    print(f"{part}: {passed} passed, {len(failures)} failed")
    if failures:
        on_cpu = run_suite(part, "cpu", among=list(failures))
        worse = [text for test, text in failures.items() if on_cpu[test] == "passed"]
        assert not worse, f"{len(worse)} pass only on cpu:\n" + "\n".join(worse[:20])
    assert passed > 9 * len(failures), "too few pass for the comparison to mean much"
