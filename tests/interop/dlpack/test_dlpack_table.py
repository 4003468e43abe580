"""The C exchange table, as we offer it and as we use another type's."""

import ctypes as c

import numpy as np
import pytest

import dlpack_structs as dl
import tensorplug as tp

OURS = dl.Table.from_address(dl.capsule_pointer(tp.Tensor.__dlpack_c_exchange_api__, dl.TABLE))


def to_object(struct):
    out = c.c_void_p()
    assert OURS.to_object(struct, c.byref(out)) == 0
    result = c.cast(out, c.py_object).value
    c.pythonapi.Py_DecRef(out)
    return result


def allocate(prototype):
    out, errors = c.c_void_p(), []
    record = dl.SetError(lambda _, kind, message: errors.append((kind, message)))
    status = OURS.allocate(prototype.struct.tensor, c.byref(out), None, record)
    assert (status, len(errors)) in [(0, 0), (-1, 1)]
    return errors[0] if errors else to_object(out)


def test_a_round_trip_keeps_address_and_flags():
    assert OURS.version[0] == 1
    a = np.arange(4)[::-1]
    a.flags.writeable = False
    out = c.c_void_p()
    assert OURS.from_object(tp.from_dlpack(a), c.byref(out)) == 0
    assert dl.Versioned.from_address(out.value).flags == dl.READ_ONLY
    back = np.asarray(to_object(out))
    assert (back.tolist(), back.ctypes.data) == ([3, 2, 1, 0], a.ctypes.data)


def test_failures_set_python_exceptions(copyonly):
    with pytest.raises(BufferError, match="copyonly:0"):
        OURS.from_object(tp.ones(1, device=copyonly), c.byref(c.c_void_p()))
    with pytest.raises(TypeError, match="expected a tensor"):
        OURS.from_object(1, c.byref(c.c_void_p()))
    producer = dl.Producer(None, (2,))
    with pytest.raises(BufferError, match="null"):
        to_object(c.addressof(producer.struct))
    assert producer.deletions == 1


def test_the_allocator():
    x = allocate(dl.Producer(None, (2, 3), dtype=(4, 16, 1)))
    assert (x.shape, x.dtype, str(x.device)) == ((2, 3), tp.bfloat16, "cpu:0")
    assert allocate(dl.Producer(None, (2**50,)))[0] == b"MemoryError"
    for fault in ({"shape": (-1,)}, {"ndim": -1}, {"device": (99, 0)}, {"dtype": (99, 8, 1)}):
        assert allocate(dl.Producer(None, **{"shape": (2,), **fault}))[0] == b"BufferError"


def test_the_cpu_has_no_stream():
    stream = c.c_void_p(1)
    assert OURS.work_stream(dl.CPU, 0, c.byref(stream)) == 0
    assert stream.value is None


def with_table(*majors, status=0):
    """A kind of Producer with a chain of tables, of which that of version 1 works."""

    def from_object(producer, out):
        out[0] = c.addressof(producer.struct)
        return status

    table = None
    for major in reversed(majors):
        table = dl.Table((major, 0), table and c.addressof(table))
        if major == 1:
            table.from_object = dl.FromObject(from_object)
        capsule = dl.capsule_of(table, dl.TABLE)
    return type("WithTable", (dl.Producer,), {"__dlpack_c_exchange_api__": capsule})


class Inherits(with_table(1)):
    pass


class Overrides(with_table(1)):
    def __dlpack__(self, **keywords):
        return super().__dlpack__(**keywords)


@pytest.mark.parametrize(
    ("kind", "uses_table"),
    [
        (with_table(1), True),
        (with_table(2, 1), True),
        (Inherits, True),
        (with_table(2), False),
        (with_table(1, status=-1), False),
        (Overrides, False),
    ],
)
def test_a_producers_table_is_used_when_it_is_safe(kind, uses_table):
    producer = kind(np.arange(3), (3,))
    assert tp.from_dlpack(producer).tolist() == [0, 1, 2]
    assert (not producer.requests, producer.deletions) == (uses_table, 1)
