"""Variables on every kind of device, eagerly and in programs."""

import copy
import threading

import numpy as np
import pytest

import tensorplug as tp
from compiler_device import UNCOMPILED_OPS_FALL_BACK

pytestmark = UNCOMPILED_OPS_FALL_BACK


@pytest.fixture(params=["cpu", "parallel(cpu, cpu)", "copyonly", "compiler"])
def device(request, copyonly, compiler):
    return tp.device(request.param)


def parts(x):
    return [part.tolist() for part in tp.unpack(x)]


def test_it_describes_itself(device):
    v = tp.Variable([[1, 2]], dtype=tp.float32, device=device)
    assert (v.shape, v.dtype, v.device) == ((1, 2), tp.float32, device)
    assert repr(v) == f"Variable({v.read()!r})"


@pytest.mark.parametrize("use", [np.asarray, tp.asarray, tp.exp, lambda v: tp.ones(1) * v])
def test_it_is_not_an_operand(use):
    with pytest.raises(TypeError, match=r"use its read\(\)"):
        use(tp.Variable(1.0))


def test_a_copy_is_a_variable_of_its_own(device):
    v = tp.Variable([1, 2], device=device)
    clone = copy.deepcopy(v)
    v.assign(0)
    assert (clone.read().tolist(), clone.device) == ([1, 2], device)


def test_values_are_converted_and_broadcast(device, wrap):
    v = tp.Variable(tp.zeros((2, 2), dtype=tp.float32, device=device))

    @wrap
    def update():
        assert v.assign(111) is None
        first = v.read()
        v.assign([1, 2])
        assert v.assign_add(np.array([[10], [20]], np.int8)) is None
        return first

    for _ in range(2):
        assert update().tolist() == [[111, 111], [111, 111]]
        value = v.read()
        assert (value.tolist(), value.dtype, value.device) == (
            [[11, 12], [21, 22]],
            v.dtype,
            device,
        )


def test_a_bad_value_is_named_and_changes_nothing(device, wrap):
    v = tp.Variable([1, 2], device=device)
    for write in (v.assign, v.assign_add):
        with pytest.raises(ValueError, match=r"\(3,\)"):
            wrap(write)(tp.ones(3, dtype=tp.int64, device=device))
        with pytest.raises(TypeError, match="expected a tensor or a number, got str"):
            wrap(write)("1")
    with pytest.raises(TypeError, match="cannot add float64 to a variable of int64"):
        wrap(v.assign_add)(1.5)
    assert v.read().tolist() == [1, 2]


def test_no_later_write_changes_what_was_read_or_assigned(device, wrap):
    initial, assigned = tp.zeros(2, device=device), tp.ones(2, device=device)
    v = tp.Variable(initial)
    increment = wrap(lambda: v.assign_add(1))
    initial[0] = 5
    first = wrap(v.read)()
    increment()
    wrap(v.assign)(assigned)
    assigned[0] = 7
    increment()
    second = wrap(v.read)()
    second[1] = 9
    found = [x.tolist() for x in (initial, first, assigned, second, v.read())]
    assert found == [[5, 0], [0, 0], [7, 1], [2, 9], [2, 2]]


def test_reads_and_writes_keep_their_order(device, wrap):
    a, b = tp.Variable(1, device=device), tp.Variable(2, device=device)

    @wrap
    def swap_and_add():
        old = a.read()
        a.assign(b.read())
        b.assign(old)
        b.assign_add(a.read())
        return old, b.read()

    assert [tuple(map(int, swap_and_add())) for _ in range(3)] == [(1, 3), (2, 5), (3, 8)]


def test_two_variables_given_one_value_stay_apart(device):
    a, b = tp.Variable([0.0], device=device), tp.Variable([0.0], device=device)

    @tp.jit
    def both(x):
        y = x + 1
        a.assign(y)
        b.assign(y)
        return y

    y = both(tp.ones(1, device=device))
    tp.jit(lambda: a.assign_add(1))()
    assert [x.tolist() for x in (a.read(), b.read(), y)] == [[3], [2], [2]]


def test_as_an_argument_it_is_keyed_by_identity():
    a, b = tp.Variable(0), tp.Variable(0)
    traces = []

    @tp.jit
    def add(first, second):
        traces.append(None)
        first.assign_add(1)
        second.assign_add(first.read())

    for pair in [(a, b), (a, a), (a, b)]:
        add(*pair)
    assert (int(a.read()), int(b.read()), len(traces)) == (5, 6, 2)


def test_it_cannot_be_made_inside_a_traced_function():
    with pytest.raises(RuntimeError, match="make the variable outside the traced function"):
        tp.jit(lambda: tp.Variable(1.0))()


def test_tracing_alone_changes_nothing():
    v = tp.Variable(0)

    def fail():
        v.assign(1)
        raise KeyError

    tp.jit(lambda: v.assign(1)).ir(stage="device")
    with pytest.raises(KeyError):
        tp.jit(fail)()
    assert int(v.read()) == 0


@pytest.mark.parametrize("failure", ["index", "host"])
def test_a_failed_call_updates_no_variable(device, failure):
    a, b = tp.Variable([1.0, 2.0], device=device), tp.Variable([3.0], device=device)

    @tp.jit
    def step(index):
        a.assign_add(1)
        if failure == "host":
            tp.host_call(lambda a, index: a[int(index[0])], a.read(), index)
        else:
            b.assign(tp.take(a.read(), index))

    with pytest.raises(IndexError):
        step(tp.asarray([2], device=device))
    assert (a.read().tolist(), b.read().tolist()) == ([1, 2], [3])
    step(tp.asarray([1], device=device))
    assert a.read().tolist() == [2, 3]


def test_an_update_step_stays_in_its_buffer():
    v = tp.Variable(tp.zeros(1 << 16))
    step = tp.jit(lambda g: v.assign(v.read() * 0.5 - g * 2))
    gradient = tp.ones(1 << 16)
    addresses = set()
    for _ in range(4):
        step(gradient)
        addresses.add(np.from_dlpack(v.read()).ctypes.data)
    assert len(addresses) == 1
    np.testing.assert_array_equal(v.read(), -3.75)


@pytest.mark.threads
def test_a_read_may_wait_for_a_program_whose_host_call_needs_the_gil():
    v = tp.Variable(0)

    @tp.jit
    def step():
        v.assign_add(tp.host_call(lambda: 1, returns=tp.TensorSpec((), v.dtype)))

    thread = threading.Thread(target=lambda: [step() for _ in range(300)])
    thread.start()
    for _ in range(300):
        v.assign_add(1)
        v.read()
    thread.join()
    assert int(v.read()) == 600


@pytest.mark.parametrize("spec", ["parallel(cpu, cpu(threads=1))", "parallel(cpu, cpu)"])
def test_each_component_has_its_own_value(spec, wrap):
    device = tp.device(spec)
    v = tp.Variable(20.0, device=device)
    read = wrap(lambda: v.read() + 0)
    assert float(read()) == 20
    wrap(v.assign_add)(tp.pack([3.0, -2.0], device=device))
    assert parts(v.read()) == parts(read()) == [23, 18]
    assert tuple(part.device for part in tp.unpack(v.read())) == device.components
    with pytest.raises(RuntimeError, match="unpack"):
        float(read())


def test_components_may_differ_in_length(wrap):
    v = tp.Variable(tp.pack([[1, 2], [5]], device="parallel(cpu, cpu)"))
    wrap(lambda: v.assign(v.read() * 2))()
    assert (v.shape, parts(v.read())) == ((None,), [[2, 4], [10]])


def test_packed_values_outlast_assignments(wrap):
    a, b = tp.Variable(1.0), tp.Variable(2.0)
    packed = wrap(lambda: tp.pack([a.read(), b.read()], device="parallel(cpu, cpu)"))()
    wrap(lambda: (a.assign(3), b.assign_add(4)))()
    assert parts(packed) == [1, 2]


@pytest.mark.threads
def test_a_host_call_may_read_a_variable_that_a_waiting_program_needs(run_python):
    script = """
        import threading, time
        import tensorplug as tp

        def race(a, b):
            entered = threading.Event()

            def peek():
                entered.set()
                time.sleep(0.2)
                b.read()

            writer = tp.jit(lambda: (a.assign_add(1.0), tp.host_call(peek)))
            reader = tp.jit(lambda: a.read() + b.read())
            reader()
            thread = threading.Thread(target=writer)
            thread.start()
            entered.wait()
            print(float(reader()))
            thread.join()

        pair = tp.Variable(0.0), tp.Variable(0.0)
        race(*pair)
        race(*reversed(pair))
    """
    assert run_python(script) == "1.0\n2.0\n"
