"""What tp.jit takes and returns, when it traces again, and how long it keeps things."""

import collections
import copy
import dataclasses
import gc
import inspect
import math
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorplug as tp
from python_calls import python_functions_run_by
from trace_counts import counted

Pair = collections.namedtuple("Pair", ["left", "right"])


@tp.jit
def double(x, /, *, times=2):
    """Doubles."""
    return x * times


@dataclasses.dataclass
class Layer:
    scale: float
    traces: int = 0

    @tp.jit
    def apply(self, x):
        self.traces += 1
        return x * self.scale


def test_traces_once_for_each_shape_dtype_and_device():
    f, traces = counted(lambda x: x + x)
    tensors = [tp.ones(2), tp.ones(3), tp.ones(2, dtype=tp.int8)]
    for x in [*tensors, tp.ones(2, device="parallel(cpu, cpu)")] * 2:
        y = f(x)
        assert (y.tolist(), y.dtype, y.device) == ([2] * len(x), x.dtype, x.device)
    assert f(tp.arange(4.0)[::-2]).tolist() == [6, 2]
    assert len(traces) == 4


def test_keeps_the_64_programs_that_were_used_last():
    f, traces = counted(tp.negative)
    for length in [*range(64), 0, 64, 0, 2]:
        f(tp.ones(length))
    assert len(traces) == 65
    f(tp.ones(1))
    assert len(traces) == 66


def test_arguments_and_results_nest():
    def swap(tree, *, extra):
        pair = tree["pair"]
        ordered = collections.OrderedDict(z=extra[0], a="text")
        return {"pair": Pair(pair.right, [pair.left + 1]), 3: (None, ordered, ())}

    f, traces = counted(swap)
    for value in (1.0, 5.0):
        x = tp.asarray(value)
        result = f({"pair": Pair(x, x * 2)}, extra=[x * 3])
        expected = (None, collections.OrderedDict(z=value * 3, a="text"), ())
        assert result == {"pair": (value * 2, [value + 1]), 3: expected}
        assert type(result["pair"]) is Pair
        assert type(result[3][1]) is collections.OrderedDict
    assert len(traces) == 1


def test_a_function_may_take_and_return_nothing_or_many():
    assert tp.jit(lambda: None)() is None
    assert tp.jit(lambda: tp.arange(3))().tolist() == [0, 1, 2]
    f, traces = counted(lambda *xs: [x + 1 for x in xs])
    for _ in range(2):
        assert [int(y) for y in f(*map(tp.asarray, range(200)))] == list(range(1, 201))
    assert len(traces) == 1


@pytest.mark.filterwarnings("ignore:.* traced and compiled again")
def test_values_that_a_function_can_tell_apart_get_their_own_traces():
    f, traces = counted(lambda x, static: repr(static))
    statics = [1, 1.0, True, 0.0, -0.0, 0j, -0j, np.float32(0), -np.float32(0), "1", None]
    statics += [(1,), [1], (True,), {1: 2}, {True: 2}, {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    for static in statics * 2:
        assert f(tp.ones(1), static) == repr(static)
    assert len(traces) == len(statics)
    assert [f(tp.ones(1), math.inf - math.inf) for _ in range(2)] == ["nan"] * 2
    assert len(traces) == len(statics) + 1


def test_an_argument_whose_hash_changes_is_traced_again():
    @dataclasses.dataclass(unsafe_hash=True)
    class Settings:
        scale: int

    f, traces = counted(lambda x, settings: x * settings.scale)
    settings, x = Settings(2), tp.asarray(1)
    assert int(f(x, settings)) == 2
    settings.scale = 3
    assert [int(f(x, each)) for each in (settings, Settings(3), Settings(2))] == [3, 3, 2]
    assert len(traces) == 3


def test_arguments_with_one_hash_keep_a_program_each():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        axis: int

    assert hash(Settings(-1)) == hash(Settings(-2))
    f, traces = counted(lambda x, settings: tp.sum(x, axis=settings.axis))
    for axis in (-1, -2, -1, -2):
        assert f(tp.ones((2, 3)), Settings(axis)).tolist() == np.ones((2, 3)).sum(axis).tolist()
    assert len(traces) == 2


def test_equal_arguments_that_are_other_objects_run_no_python_code():
    f = tp.jit(lambda x, *statics: x + 1)
    x = tp.ones(1)
    first, second = ([float("0.5"), int("9" * 30), "".join("ab"), {"".join("cd"): 1}] for _ in "12")
    f(x, *first)
    assert python_functions_run_by(f, x, *second) == (2, [])
    assert python_functions_run_by(f, x, "another")[1] != []


def test_positional_tensors_are_not_confused_with_nested_ones():
    f = tp.jit(lambda *args, **kwargs: (len(args), list(kwargs)))
    x = tp.ones(1)
    calls = [f(x, x), f([x, x]), f(x, y=x), f(x, x, ()), f(x, x)]
    assert calls == [(2, []), (1, []), (1, ["y"]), (3, []), (2, [])]


def test_a_call_like_an_earlier_one_runs_no_python_code():
    f = tp.jit(lambda tree, v, *, scale: (tree["a"] * scale, tree["b"].right[39] + v.read()))
    x, v = tp.asarray(2.0), tp.Variable(1.0)
    tree = {"a": x, "b": Pair(None, [x] * 40)}
    f(tree, v, scale=0.5)
    assert python_functions_run_by(f, tree, v, scale=0.5) == ((1, 3), [])


def test_containers_that_change_between_calls_are_looked_at_again():
    f = tp.jit(lambda tree: [(key, value) for key, value in tree.items()])
    for tree in ({"a": 1, "b": [2]}, collections.OrderedDict(a=1, b=[2])):
        assert f(tree) == [("a", 1), ("b", [2])]
        tree["b"].append(3)
        assert f(tree) == [("a", 1), ("b", [2, 3])]
        tree["a"] = tree.pop("a")
        assert f(tree) == [("b", [2, 3]), ("a", 1)]
    tree.move_to_end("b")
    assert f(tree) == [("a", 1), ("b", [2, 3])]


def test_numpy_arrays_are_tensors():
    f, traces = counted(lambda x: tp.sum(x))
    assert [int(f(x)) for x in (np.arange(3), np.arange(6)[::2], tp.arange(3))] == [3, 6, 3]
    assert len(traces) == 1
    assert tp.jit(lambda: tp.jit(lambda x: isinstance(x, tp.Tensor))(np.ones(1)))()


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="jit: expected a function, got int"):
        tp.jit(3)
    with pytest.raises(TypeError, match="holds a set, which is neither a tensor nor hashable"):
        double(tp.ones(1), times={2})
    loop = []
    loop += [loop, loop]
    with pytest.raises(ValueError, match="nest more than 64 deep"):
        double(loop)
    with pytest.raises(ValueError, match="nest more than 64 deep"):
        tp.jit(lambda: loop)()


@dataclasses.dataclass
class Record(Exception):
    value: object


@pytest.mark.parametrize("hide", [Record, lambda x: collections.defaultdict(int, a=x)])
def test_a_result_may_not_hide_its_tensors(hide):
    with pytest.raises(TypeError, match="the result holds tensors in a"):
        tp.jit(lambda x: [hide(x + 1)])(tp.ones(1))
    assert tp.jit(lambda: hide(1))() == hide(1)


def test_it_looks_like_its_function():
    assert (double.__name__, double.__doc__) == ("double", "Doubles.")
    assert str(inspect.signature(double)) == "(x, /, *, times=2)"
    assert str(inspect.signature(Layer(1).apply)) == "(x)"
    assert repr(double).startswith("tensorplug.jit(<function double")
    assert pickle.loads(pickle.dumps(double)) is double
    assert pickle.loads(pickle.dumps(tp.jit(abs)))(tp.asarray(-1)) == 1


def test_each_instance_has_its_own_programs_and_is_not_kept_alive():
    x = tp.asarray(1.0)
    first, second = Layer(2), Layer(3)
    assert [float(layer.apply(x)) for layer in (first, second, first)] == [2, 3, 2]
    assert first.traces == 1
    assert "multiply" in first.apply.ir(x)
    clone = copy.copy(first)
    clone.scale = 5
    assert float(clone.apply(x)) == 5
    reference = weakref.ref(first)
    del first
    assert reference() is None
    assert [float(Layer(scale).apply(x)) for scale in range(5)] == list(range(5))


def test_a_method_of_a_namedtuple_takes_it_as_an_argument():
    class Sum(Pair):
        __slots__ = ()

        @tp.jit
        def total(self):
            return self.left + self.right

    assert [int(Sum(tp.asarray(i), tp.asarray(1)).total()) for i in range(2)] == [1, 2]


def test_cycles_are_collected():
    class Model:
        def __init__(self):
            self.step = tp.jit(self.forward)

        def forward(self, x, static):
            tp.host_call(self.note, x)
            return x, self

        def note(self, x):
            self.seen = float(x)

    model = Model()
    model.step(tp.asarray(1.0), model)
    gc.collect()
    model.step(tp.asarray(2.0), model)
    assert model.seen == 2
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


class Logger:
    @tp.jit
    def step(self, x):
        self.traces = getattr(self, "traces", 0) + 1
        tp.host_call(self.note, x)

    @tp.jit
    def chain(self):
        return self

    @tp.jit
    def derive(self, x):
        return tp.with_derivative(tp.sin, lambda *_: self)(x)

    def note(self, x):
        self.seen = float(x)


@pytest.mark.parametrize(
    "call", [lambda m: m.step(tp.ones(())), lambda m: m.chain(), lambda m: m.derive(tp.ones(1))]
)
def test_an_instance_that_its_own_program_refers_to_is_collected(call):
    model = Logger()
    call(model)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_duplicate_of_an_instance_has_programs_of_its_own(duplicate):
    model = Logger()
    model.step(tp.asarray(1.0))
    twin = duplicate(model)
    for _ in range(2):
        gc.collect()
        model.step(tp.asarray(2.0))
        twin.step(tp.asarray(3.0))
    assert (model.seen, model.traces, twin.seen, twin.traces) == (2, 1, 3, 2)


@pytest.mark.threads
def test_threads_trace_run_and_evict_at_once():
    f = tp.jit(lambda x, k=1: tp.sum(x) * k)

    def work(seed):
        for length in np.random.default_rng(seed).integers(0, 50, 150).tolist():
            assert float(f(tp.ones(length))) == length
            assert float(f(tp.ones(length), 2)) == 2 * length

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.threads
def test_another_threads_ops_are_not_traced():
    with ThreadPoolExecutor(1) as pool:
        f = tp.jit(lambda x: x * pool.submit(lambda: float(tp.sum(tp.ones(3)))).result())
        assert float(f(tp.asarray(2.0))) == 6
