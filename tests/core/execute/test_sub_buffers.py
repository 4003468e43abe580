"""Donation on a device whose programs give views as parts of their inputs' memory."""

import weakref

import numpy as np
import pytest

import tensorplug as tp

UPLOADS = []


@tp.plugin("slicer")
class Slicer:
    """Compiles `slice` and `add`. Its kernel for `negative` overwrites what it is donated."""

    dtypes = "float32"
    options = "copies"

    def __init__(self, copies=""):
        self.keep = np.array if copies else np.asarray

    def copy_to_device(self, array):
        UPLOADS.append(weakref.ref(array))
        return array

    def copy_from_device(self, payload):
        return payload

    def find_kernel(self, op, operands, result):
        def negative(x, call):
            return np.negative(x, out=x if call.donated[0] else None)

        return negative if op == "negative" else None

    def supports(self, call):
        return call.op in ("slice", "add")

    def compile(self, program):
        def run(*args):
            values = dict(enumerate(args)) | program.literals
            for node in program.nodes:
                x, *others = (values[i] for i in node.inputs)
                if node.op == "slice":
                    where = map(slice, *(node.attrs[name] for name in ("start", "stop", "step")))
                    values[node.results[0]] = self.keep(x[tuple(where)])
                else:
                    values[node.results[0]] = x + others[0]
            return [values[i] for i in program.results]

        return run


def of_an_argument(a):
    return [-a[1:3]]


def beside_the_whole(a):
    doubled = a + a
    return [-doubled[1:3], doubled]


def beside_a_part(a):
    doubled = a + a
    part = doubled[1:3]
    return [-doubled, part]


def overlapping(a):
    doubled = a + a
    first, second = doubled[:3], doubled[1:][:2]
    return [-first, second]


@pytest.mark.parametrize("function", [of_an_argument, beside_the_whole, beside_a_part, overlapping])
def test_what_a_program_may_share_is_not_donated(function, wrap):
    array = np.arange(1, 5, dtype=np.float32)
    a = tp.asarray(array, device="slicer")
    found = [x.tolist() for x in wrap(function)(a)]
    assert found == [x.tolist() for x in function(array)]
    assert a.tolist() == array.tolist()


def test_a_part_that_is_a_copy_does_not_keep_the_whole_alive():
    a = tp.asarray([1.0, 2.0, 3.0, 4.0], device="slicer(copies=yes)")
    whole = UPLOADS[-1]
    part = tp.jit(lambda a: tp.op("slice")(a, (1,), (3,), (1,)))(a)
    assert whole() is not None
    del a
    assert part.tolist() == [2, 3]
    assert whole() is None
