"""A pytest plugin that fails a test in which an op falls back to the CPU, unless the test asks.

A fallback gives the right values, so a test of a device would pass without that device computing
anything. The runtime warns only once for each op and device, and `tp.fallback(False)` holds only on
one thread. So this reads the runtime's counts after each phase of a test, together with those that
child interpreters have logged on exit (see sitecustomize.py).

A test asks with `@pytest.mark.falls_back("floor on compiler:*")`, whose arguments are shell
patterns; `but=[...]` takes some out again. The `copyonly` device has no kernels, so using it is
asking.
"""

import os
import tempfile
from collections import Counter
from fnmatch import fnmatchcase

import pytest

import tensorplug as tp


def matches(fallback, patterns):
    return any(fnmatchcase(fallback, pattern) for pattern in patterns)


def is_allowed(fallback, item):
    return fnmatchcase(fallback, "* on copyonly:*") or any(
        matches(fallback, marker.args) and not matches(fallback, marker.kwargs.get("but", ()))
        for marker in item.iter_markers("falls_back")
    )


class FallbackGuard:
    def __init__(self, child_log):
        self.child_log = child_log
        self.counts = Counter(tp.fallback_counts())

    def new_fallbacks(self):
        """Those since the last call, each as "OP on DEVICE"."""
        before, self.counts = self.counts, Counter(tp.fallback_counts())
        here = {f"{op} on {device}" for op, device in self.counts - before}
        return here | set(self.child_log.read().splitlines())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        unasked = sorted(each for each in self.new_fallbacks() if not is_allowed(each, item))
        if unasked and not report.failed:
            report.outcome = "failed"
            report.longrepr = (
                f"fell back to the CPU: {', '.join(unasked)}\n"
                'If that is intended, mark the test with pytest.mark.falls_back("OP on DEVICE").'
            )
        return report


def pytest_configure(config):
    config.addinivalue_line("markers", "falls_back(*patterns, but=()): these may fall back")
    config.addinivalue_line("filterwarnings", "ignore:.* on copyonly.* falls back:RuntimeWarning")
    child_log = tempfile.NamedTemporaryFile("r", prefix="fallbacks-")  # noqa: SIM115
    config.add_cleanup(child_log.close)
    os.environ["TENSORPLUG_TEST_FALLBACK_LOG"] = child_log.name
    config.pluginmanager.register(FallbackGuard(child_log))


def pytest_itemcollected(item):
    if item.get_closest_marker("falls_back"):
        item.add_marker(pytest.mark.filterwarnings("ignore:.* falls back:RuntimeWarning"))
