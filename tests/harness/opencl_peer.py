"""OpenCL through ctypes, so that a test can play another library that uses it."""

import ctypes as c

import numpy as np

from dlpack_structs import exported

CL_MEM_CONTEXT, CL_CONTEXT_DEVICES, CL_EVENT_STATUS = 0x1106, 0x1081, 0x11D3
CL_MEM_COPY_HOST_PTR, CL_COMPLETE = 1 << 5, 0
Handle, Size = c.c_void_p, c.c_size_t


class Peer:
    """Another library that works in an OpenCL context."""

    def __init__(self, context):
        self.cl = c.CDLL("libOpenCL.so.1")
        self.context = context

    @classmethod
    def beside(cls, tensor):
        """One in the context of our tensor."""
        peer, struct = cls(None), exported(tensor)
        peer.context = peer.query("clGetMemObjectInfo", Handle(struct.tensor.data), CL_MEM_CONTEXT)
        return peer

    def call(self, name, *arguments):
        assert getattr(self.cl, name)(*arguments) == 0

    def create(self, name, *arguments):
        function, status = getattr(self.cl, name), c.c_int32()
        function.restype = Handle
        handle = Handle(function(*arguments, c.byref(status)))
        assert status.value == 0
        return handle

    def query(self, name, handle, key):
        answer = Handle()
        self.call(name, handle, key, Size(c.sizeof(answer)), c.byref(answer), None)
        return answer

    def device(self):
        return self.query("clGetContextInfo", self.context, CL_CONTEXT_DEVICES)

    def queue(self):
        return self.create("clCreateCommandQueue", self.context, self.device(), c.c_uint64(0))

    def buffer(self, array):
        flags = c.c_uint64(CL_MEM_COPY_HOST_PTR)
        return self.create("clCreateBuffer", self.context, flags, Size(array.nbytes), array.ctypes)

    def read(self, queue, tensor, count):
        values = np.empty(count, np.float32)
        where = Handle(tensor.data), True, Size(tensor.byte_offset), Size(values.nbytes)
        self.call("clEnqueueReadBuffer", queue, *where, values.ctypes, 0, None, None)
        return values.tolist()
