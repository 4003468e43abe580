"""A pytest plugin that runs the array API tests of SciPy or scikit-learn on tensorplug.

    SCIPY_ARRAY_API=1 pytest -p library_suites TEST_FILES_OF_THE_LIBRARY

Both libraries run those tests once for each namespace in a list. This puts tensorplug in the place
of that list, and leaves out all other tests. The tensors are on TENSORPLUG_DEVICE.
"""

import json
import re
import sys
from pathlib import Path

import pytest

import tensorplug as tp

# Importing these takes longer than many of the tests.
UNUSED = {"jax", "torch"}

outcomes = {}


class HideUnused:
    @staticmethod
    def find_spec(name, path, target=None):
        if name in UNUSED:
            raise ModuleNotFoundError(name, name=name)


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path, help="gets the outcome of each test, as JSON")
    parser.addoption("--among", type=Path, help="has a JSON list of the only tests to run")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests():
    sys.meta_path.insert(0, HideUnused)
    from sklearn.utils import _array_api

    _array_api.yield_namespaces = lambda *_, **__: ["tensorplug"]
    _array_api.yield_namespace_device_dtype_combinations = lambda *_, **__: [
        ("tensorplug", None, dtype) for dtype in ("float64", "float32")
    ]


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    conftest = sys.modules.get("scipy.conftest")
    if conftest and "xp" in metafunc.fixturenames:
        # So that the tests which are marked as only for NumPy are skipped.
        conftest.xp_known_backends.add("tensorplug")
        marks = metafunc.definition.iter_markers("parametrize")
        if not any(re.search(r"\bxp\b", str(mark.args[:1])) for mark in marks):
            ours = pytest.mark.parametrize("xp", [tp], ids=["tensorplug"], indirect=True)
            metafunc.definition.add_marker(ours)


def pytest_collection_modifyitems(config, items):
    among = config.option.among and set(json.loads(config.option.among.read_text()))
    items[:] = [
        item for item in items if (item.nodeid in among if among else "tensorplug" in item.name)
    ]


def pytest_runtest_logreport(report):
    if report.failed:
        outcomes[report.nodeid] = f"failed: {report.longreprtext}"
    elif report.skipped or report.when == "call":
        outcomes[report.nodeid] = report.outcome


def pytest_sessionfinish(session):
    if session.config.option.outcomes:
        session.config.option.outcomes.write_text(json.dumps(outcomes))
