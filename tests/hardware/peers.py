"""PyTorch, JAX and CuPy behind one interface, each on the device that has our memory."""

from contextlib import nullcontext

import numpy as np

from stage import CUDA, is_installed

SIZE = 1 << 20


class Peer:
    """`xp` is its namespace, and `streams` has a context for each kind that it can work on."""

    writes = True

    def __init__(self, xp, on_gpu):
        self.xp, self.streams = xp, {"": nullcontext}
        self.square = self.array(np.zeros((6144 if on_gpu else 256,) * 2, np.float32))
        self.ones = self.array(np.ones(SIZE, np.float32))

    def keep_busy(self):
        """Queues work that delays what follows, by far longer than any call takes."""
        self.square @ self.square @ self.square @ self.square

    def full(self, value):
        return self.ones * value


class PyTorch(Peer):
    def __init__(self, memory, number):
        import torch

        self.place = f"cuda:{number}" if memory == CUDA else "cpu"
        if memory == CUDA:
            torch.cuda.set_device(number)
        super().__init__(torch, memory == CUDA)
        if memory == CUDA:
            self.streams[" on a side stream"] = lambda: torch.cuda.stream(torch.cuda.Stream())

    def array(self, values):
        return self.xp.tensor(values, device=self.place)

    def values(self, a):
        return a.cpu().numpy()

    def address(self, a):
        return a.data_ptr()


class Jax(Peer):
    writes = False

    def __init__(self, memory, number):
        import jax

        self.place = jax.devices()[number]
        super().__init__(jax.numpy, memory == CUDA)

    def keep_busy(self):
        x = self.square
        for _ in range(3):
            x = self.xp.matmul(x, x, precision="highest")

    def array(self, values):
        return self.xp.asarray(values, device=self.place)

    def values(self, a):
        return np.asarray(a)

    def address(self, a):
        return a.unsafe_buffer_pointer()


class CuPy(Peer):
    def __init__(self, memory, number):
        import cupy

        cupy.cuda.Device(number).use()
        super().__init__(cupy, on_gpu=True)
        self.streams[" on a side stream"] = lambda: cupy.cuda.Stream(non_blocking=True)

    def array(self, values):
        return self.xp.asarray(values)

    def values(self, a):
        return a.get()

    def address(self, a):
        return a.data.ptr


def installed_peers(memory):
    kinds = {"torch": PyTorch, "jax": Jax} | ({"cupy": CuPy} if memory == CUDA else {})
    return [kind for package, kind in kinds.items() if is_installed(package)]
