"""A jitted function is traced again when an argument has changed, and warns if one keeps so."""

import cProfile
import dataclasses
import enum
import functools
import pathlib
import warnings

import numpy as np
import pytest

import tensorplug as tp
from trace_counts import counted


def step(x, rate=1.0, *more, options=None):
    return x * float(rate) * (options or {"decay": 1.0})["decay"]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda f, x, value: f(x, value), "of its argument 'rate'"),
        (lambda f, x, value: f(x, np.float32(value)), "of its argument 'rate'"),
        (lambda f, x, value: f(x, rate=value), "of its argument 'rate'"),
        (lambda f, x, value: f(x, 1.0, options={"decay": value}), "of its argument 'options'"),
        (lambda f, x, value: f(x, 1.0, 0.5, value) * value, "of its argument 3"),
    ],
)
def test_the_warning_names_the_argument_and_the_caller(call, named):
    jitted = tp.jit(step)
    with pytest.warns(RuntimeWarning, match=f"step is traced .*{named}.*0-d tensor") as caught:
        results = [call(jitted, tp.asarray(2.0), i / 4).item() for i in range(20)]
    assert [warning.filename for warning in caught] == [__file__]
    assert results == [i / 2 for i in range(20)]


def test_a_method_names_its_own_argument():
    class Model:
        @tp.jit
        def scaled(self, x, factor):
            return x * factor

    model = Model()
    for i in range(4):
        model.scaled(tp.ones(1), float(i))
    with pytest.warns(RuntimeWarning, match=r"scaled .* 'factor'"):
        model.scaled(tp.ones(1), 4.0)


def test_a_few_values_and_other_retracing_give_no_warning():
    jitted = tp.jit(step)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for size in range(12):
            rate = [0.5, 0.25, 0.0, float("nan")][size % 4]
            np.testing.assert_array_equal(jitted(tp.ones(size), rate, size), np.full(size, rate))


class Plain:
    def __init__(self, value):
        self.value = value


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


@dataclasses.dataclass(unsafe_hash=True)
class Hashed:
    value: object


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


# Each pair has one hash, and most are equal.
@pytest.mark.parametrize(("old", "new"), [(-1, -2), (0.0, -0.0), (1, 1.0), ((1, 0.0), (1, -0.0))])
@pytest.mark.parametrize("kind", [Plain, Slotted, Hashed, Frozen])
@pytest.mark.parametrize("read", [lambda s: s.value, lambda s: getattr(s, "VALUE".lower())])
def test_an_object_is_told_apart_by_what_it_holds(kind, old, new, read):
    jitted, traces = counted(lambda settings: repr(read(settings)))
    settings = kind(old)
    assert [jitted(settings), jitted(kind(new))] == [repr(old), repr(new)]
    for value in old, new, old:
        object.__setattr__(settings, "value", value)
        assert jitted(settings) == repr(value)
    before = len(traces)
    assert (jitted(settings), len(traces)) == (repr(old), before)


def test_keys_and_sets_are_told_apart_too():
    jitted = tp.jit(lambda container: repr(container))
    for container in {0.0: 1}, {-0.0: 1}, {(1,): 1}, {(True,): 1}, *map(frozenset, [[0.0], [-0.0]]):
        assert jitted(container) == repr(container)


def test_a_change_is_seen_at_any_depth_and_through_a_method():
    class Model:
        def __init__(self):
            self.layers, self.itself = [Plain({"w": tp.asarray(2.0)})], self

        def apply(self, x):
            return x * sum(layer.value["w"] for layer in self.itself.layers)

    model, x = Model(), tp.asarray(1.0)
    jitted = tp.jit(lambda apply, x: apply(x))
    assert jitted(model.apply, x).item() == 2
    model.layers[0].value["w"] = tp.asarray(3.0)
    assert jitted(model.apply, x).item() == 3
    model.layers.append(Plain({"w": 4.0}))
    assert jitted(model.apply, x).item() == 7


def test_a_part_that_is_used_whole_is_compared_whole():
    Mode = enum.Enum("Mode", ["TRAIN", "TEST"])
    first, second = Plain(0), Plain(0)
    for old, new in (Mode.TRAIN, Mode.TEST), (first, second), map(pathlib.Path, "ab"):
        jitted = tp.jit(lambda settings, old=old: settings.value == old)
        settings = Plain(old)
        assert jitted(settings)
        settings.value = new
        assert not jitted(settings)


def test_what_the_function_never_names_causes_no_trace():
    jitted, traces = counted(lambda settings, x: x * settings.value)
    settings = Plain(2.0)
    settings.log = []
    for settings.steps in range(10):
        settings.log.append(jitted(settings, tp.asarray(1.0)).item())
        jitted(Frozen(float("3")), tp.asarray(1.0))
    assert (settings.log, len(traces)) == ([2] * 10, 2)


def test_equal_objects_share_a_program_whatever_they_have_cached():
    class Cached(Frozen):
        @functools.cached_property
        def text(self):
            return str(self.value)

    jitted, traces = counted(lambda settings: settings.text)
    assert [jitted(Cached(pathlib.Path("a"))) for _ in range(3)] == ["a"] * 3
    assert len(traces) == 1


def test_a_part_that_holds_tensors_may_be_replaced():
    jitted, model = tp.jit(lambda model: model.value.value + 1), Plain(None)
    for start in 0, 5:
        model.value = Frozen(tp.arange(start, start + 2))
        assert jitted(model).tolist() == [start + 1, start + 2]


def test_a_change_is_seen_under_a_profiler():
    jitted, settings = tp.jit(lambda settings: settings.value), Plain(1)
    with cProfile.Profile() as profile:
        assert jitted(settings) == 1
        settings.value = 2
        assert jitted(settings) == 2
    assert any("_state_of" in str(entry.code) for entry in profile.getstats())


def test_an_object_that_keeps_changing_is_named():
    jitted, model = tp.jit(lambda model: model.value + 1), Plain(tp.asarray(0))
    for _ in range(4):
        model.value = jitted(model)
    with pytest.warns(RuntimeWarning, match=r"argument 'model'.*keep state in variables"):
        assert jitted(model).item() == 5
