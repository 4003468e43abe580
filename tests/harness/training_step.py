"""A training step that can be stopped at each of its points, beside the same step in NumPy.

On a composite device every component has the same batch, and only the last gets the bad one.
"""

import ctypes
import itertools
import signal

import numpy as np
import pytest

import tensorplug as tp
from paths import BUILD

RECKLESS = BUILD / "tests" / "fixtures" / "tensorplug_reckless.so"
ROWS, WIDTH = 6, 4
# The integers that the step takes, in the order in which it uses them.
GOOD = {
    "tokens": [0, 2, 5],
    "on_host": [1],
    "labels": [[1], [0], [3]],
    "between_collectives": [3, 2, 1, 0],
    "updated_rows": [5, 1, 1],
    "cache_row": [4],
    "of_new_weights": [2],
    "exponent": [2],
}


def reckless():
    """The controls of the plugin in tests/fixtures/reckless.cc, which this loads."""
    tp.load_plugin(RECKLESS)
    library = ctypes.CDLL(str(RECKLESS))
    library.reckless_order.restype = ctypes.c_bool
    return library


def leaves(x):
    if not x.device.components:
        return [np.asarray(x.to_device("cpu")).copy()]
    return [leaf for part in tp.unpack(x) for leaf in leaves(part)]


def spread(device, value, last):
    """`value` on each component in this process but the last, which gets `last`."""
    if not device.components:
        return tp.asarray(last, device=device)
    *others, final = device.components
    parts = [spread(other, value, value) for other in others]
    return tp.pack([*parts, spread(final, value, last)], device=device)


class Training:
    def __init__(self, spec, *, is_culprit=True, call=lambda step, batch: step(batch)):
        """Only a process that `is_culprit` is given bad batches, stalled or interrupted."""
        self.device, self.is_culprit, self.call = tp.device(spec), is_culprit, call
        rng = np.random.default_rng(0)
        self.expected = {
            "table": rng.normal(size=(ROWS, WIDTH)).astype(np.float32),
            "weights": rng.normal(size=(WIDTH, WIDTH)).astype(np.float32),
            "momentum": np.zeros((WIDTH, WIDTH), np.float32),
            "cache": np.zeros((ROWS, WIDTH), np.float32),
            "steps": np.zeros(1, np.int64),
        }
        self.variables = {
            name: tp.Variable(self.retry(spread, self.device, value, value))
            for name, value in self.expected.items()
        }
        self.variables["on_cpu"] = tp.Variable(np.zeros(2), device="cpu")
        self.expected["on_cpu"] = np.zeros(2)
        self.host_fails = False
        self.step = tp.jit(self.body)
        self.good = self.batch()
        self.advance()

    def body(self, batch):
        table, weights, momentum, cache, steps, on_cpu = self.variables.values()
        on_cpu.assign_add(1)
        steps.assign_add(1)
        x = tp.take(table.read(), batch["tokens"], axis=0)
        tp.host_call(self.on_host)
        picked = tp.take_along_axis(x @ weights.read(), batch["labels"], axis=1)
        gradient = tp.all_reduce(x.T @ (x * tp.tanh(picked)), op="mean")
        gradient = tp.all_reduce(tp.take(gradient, batch["between_collectives"], axis=0), op="max")
        momentum.assign(0.5 * momentum.read() + tp.tanh(gradient))
        weights.assign_add(-0.125 * momentum.read())
        table.assign(tp.op("scatter_add")(table.read(), batch["updated_rows"], x / -8, axis=0))
        cache.assign(tp.op("put")(cache.read(), batch["cache_row"], x[:1], axis=0))
        row = tp.take(weights.read(), batch["of_new_weights"], axis=0)
        return tp.all_reduce(row, op="mean"), steps.read() ** batch["exponent"]

    def on_host(self):
        if self.host_fails:
            raise IndexError("the host call fails")

    def following(self):
        old = self.expected
        x = old["table"][GOOD["tokens"]]
        picked = np.take_along_axis(x @ old["weights"], np.array(GOOD["labels"]), axis=1)
        gradient = (x.T @ (x * np.tanh(picked)))[GOOD["between_collectives"]]
        new = {name: value.copy() for name, value in old.items()}
        new["momentum"] = 0.5 * old["momentum"] + np.tanh(gradient)
        new["weights"] -= 0.125 * new["momentum"]
        np.add.at(new["table"], GOOD["updated_rows"], x / -8)
        new["cache"][GOOD["cache_row"]] = x[:1]
        new["steps"] += 1
        new["on_cpu"] += 1
        return new

    @staticmethod
    def retry(action, *args):
        """A busy machine may make any call on a device with a short timeout miss it."""
        for _ in range(200):
            try:
                return action(*args)
            except TimeoutError:
                pass
        return action(*args)

    def batch(self, bad=None):
        def argument(name):
            good = np.array(GOOD[name])
            last = np.full_like(good, -99) if name == bad and self.is_culprit else good
            return self.retry(spread, self.device, good, last)

        return {name: argument(name) for name in GOOD}

    def check(self):
        for name, variable in self.variables.items():
            for leaf in leaves(variable.read()):
                np.testing.assert_allclose(leaf, self.expected[name], 1e-3, 1e-3, err_msg=name)
            self.expected[name] = leaf  # Rounding errors would grow from step to step.

    def advance(self):
        """Takes a step that nothing stops."""
        row, square = self.retry(self.call, self.step, self.good)
        self.expected = self.following()
        self.check()
        np.testing.assert_allclose(leaves(row)[0], self.expected["weights"][[2]], 1e-3, 1e-3)
        assert leaves(square)[0] == self.expected["steps"] ** 2

    def settle(self):
        """Checks that the variables are all old or all new, and says which."""
        is_new = self.variables["on_cpu"].read().tolist() != self.expected["on_cpu"].tolist()
        if is_new:
            self.expected = self.following()
        self.check()
        return "new" if is_new else "old"

    def fail_at_each_point(self):
        for point in GOOD:
            batch = self.batch(point)
            self.host_fails = point == "on_host" and self.is_culprit
            with pytest.raises((IndexError, ValueError, RuntimeError), match=r"-99|negative|host"):
                self.call(self.step, batch)
            self.host_fails = False
            assert self.settle() == "old", point
            self.advance()

    def stop_at_each_point(self, error, milliseconds, *, stride=1, agree=lambda number: number):
        """Makes a `reckless` component stall at each point in turn, after SIGINT if that is the
        `error`. `agree` gives the greatest of a number that each process has."""
        library, outcomes = reckless(), set()
        errors = (error, TimeoutError) if self.is_culprit else (RuntimeError, TimeoutError)
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        for point in itertools.count(0, stride):
            stopped = False
            try:
                if self.is_culprit:
                    library.reckless_order(point, error is KeyboardInterrupt, milliseconds)
                self.call(self.step, self.good)
                signal.pthread_sigmask(signal.SIG_BLOCK, [])  # Runs any pending handler.
            except errors:
                stopped = True
            if agree(library.reckless_order(-1, False, 0)) and not agree(stopped):
                self.settle()
                break
            outcome = self.settle()
            assert stopped or outcome == "new"
            assert agree(outcome == "new") == (outcome == "new")
            outcomes.add(outcome)
            self.advance()
        signal.signal(signal.SIGINT, handler)
        assert outcomes == {"old", "new"}, outcomes
