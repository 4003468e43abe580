"""DLPack's structs in ctypes: a producer of any tensor, and a reader of capsules."""

import ctypes as c

import numpy as np

CPU, CUDA, CUDA_HOST, OPENCL, ROCM, ROCM_HOST, EXT_DEV, TPU_HOST = 1, 2, 3, 4, 10, 11, 12, 20
CUDA_MANAGED = 13
READ_ONLY, IS_COPIED = 1, 2
VERSIONED, LEGACY, TABLE = b"dltensor_versioned", b"dltensor", b"dlpack_exchange_api"
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}

Deleter = c.CFUNCTYPE(None, c.c_void_p)


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", DLTensor),
    )


Out = c.POINTER(c.c_void_p)
SetError = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p, c.c_char_p)
FromObject = c.PYFUNCTYPE(c.c_int, c.py_object, Out)


class Table(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("previous", c.c_void_p),
        ("allocate", c.CFUNCTYPE(c.c_int, c.POINTER(DLTensor), Out, c.c_void_p, SetError)),
        ("from_object", FromObject),
        ("to_object", c.PYFUNCTYPE(c.c_int, c.c_void_p, Out)),
        ("borrow", c.c_void_p),
        ("work_stream", c.PYFUNCTYPE(c.c_int, c.c_int32, c.c_int32, Out)),
    )


def _python_api(name, *signature):
    return c.PYFUNCTYPE(*signature)((name, c.pythonapi))


_new_capsule = _python_api("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)
capsule_name = _python_api("PyCapsule_GetName", c.c_char_p, c.py_object)
capsule_pointer = _python_api("PyCapsule_GetPointer", c.c_void_p, c.py_object, c.c_char_p)

# Consumers hold bare pointers to these, for as long as they like.
_kept = []


def capsule_of(struct, name):
    _kept.append((struct, name))
    return _new_capsule(c.addressof(struct), name, None)


def opened(capsule):
    """The struct in a capsule, which it keeps alive."""
    name = capsule_name(capsule)
    struct = (Versioned if name == VERSIONED else Legacy).from_address(
        capsule_pointer(capsule, name)
    )
    struct.capsule = capsule
    return struct


def exported(x, **keywords):
    return opened(x.__dlpack__(max_version=(1, 3), **keywords))


def _ints(values):
    return None if values is None else (c.c_int64 * len(values))(*values)


class Producer:
    """Offers `memory` as exactly the tensor described. A `version` of None is legacy."""

    def __init__(
        self,
        memory,
        shape,
        strides=None,
        *,
        offset=0,
        shift=0,
        dtype=None,
        ndim=None,
        device=(CPU, 0),
        version=(1, 3),
        flags=0,
        deleter=True,
    ):
        self.memory, self.device = memory, device
        self.deletions = 0
        self.requests = []
        data = None if memory is None else memory.ctypes.data + shift
        if dtype is None:
            like = np.dtype("i4") if memory is None else memory.dtype
            dtype = (_CODES[like.kind], 8 * like.itemsize, 1)
        ndim = len(shape or ()) if ndim is None else ndim
        self.struct = Legacy() if version is None else Versioned(version, flags=flags)
        self.struct.tensor = DLTensor(
            data, device, ndim, *dtype, _ints(shape), _ints(strides), offset
        )
        if deleter:
            self.struct.deleter = Deleter(self._delete)
        self.capsule = capsule_of(self.struct, LEGACY if version is None else VERSIONED)
        _kept.append(self)

    def _delete(self, struct):
        assert struct == c.addressof(self.struct)
        self.deletions += 1

    @property
    def taken(self):
        return capsule_name(self.capsule).startswith(b"used_")

    def __dlpack__(self, **keywords):
        self.requests.append(keywords)
        return self.capsule

    def __dlpack_device__(self):
        return self.device
