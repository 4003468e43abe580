"""Usage: soak_front_ends.py SECONDS

Threads run PyTorch and ONNX models on shared devices, and check each result against PyTorch's CPU.
They pause between rounds, and memory must then be as it was after the first.
"""

import copy
import ctypes
import faulthandler
import gc
import io
import random
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch

import tensorplug as tp
import tensorplug.torch
from paths import BUILD
from tensorplug.onnx import InferenceSession

THREADS = 4
ROUNDS = 6
SPECS = ["cpu", "copyonly", "parallel(cpu, cpu)", "sharded(parallel(cpu, cpu))"]
ROWS = range(2, 6)
WIDTH = 16

# Idle threads come and go, and the allocators and Python's own caches keep a little.
SLACK = {"bytes of tensors": 0, "Python blocks": 2000, "bytes of the heap": 1 << 20}

# The first output is a layer, and the others need a loop and a shape that depends on values.
GRAPH = """
    <ir_version: 10, opset_import: ["": 21]>
    m (float[n, 16] x, int64 row) => (float[n, 16] y, float[n, 16] twice, int64[1, k] positive) {
        product = Gemm<transB = 1>(x, weight, bias)
        y = Relu(product)
        trips = Constant<value_int = 2>()
        twice = Loop(trips, , x) <
            body = b (int64 i, bool go, float[n, 16] a) => (bool go, float[n, 16] b) {b = Add(a, y)}
        >
        picked = Gather(y, row)
        positive = NonZero(picked)
    }"""


def same(got, expected):
    torch.testing.assert_close(torch.as_tensor(got).cpu(), expected, rtol=1e-4, atol=1e-4)


class Work:
    """What all threads share on one device. Each method that takes `x` is a task."""

    def __init__(self, spec):
        self.spec, self.device = spec, tensorplug.torch.device(spec)
        layers = torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU(), torch.nn.LayerNorm(WIDTH)
        self.reference = torch.nn.Sequential(*layers)
        self.model = copy.deepcopy(self.reference).to(self.device)
        # On any device, PyTorch takes the GIL under a parameter's lock when it makes a second
        # reference to it, and so can hang. These views are second references that stay.
        with torch.no_grad():
            self._views = [parameter[:] for parameter in self.model.parameters()]
        self.compiled = torch.compile(self.model, backend="tensorplug", dynamic=True)
        self.graph = onnx.parser.parse_model(GRAPH)
        for name, value in layers[0].state_dict().items():
            self.graph.graph.initializer.append(onnx.numpy_helper.from_array(value.numpy(), name))
        self.session = InferenceSession(self.graph, device=spec)

    @torch.no_grad()
    def infer(self, x):
        same(self.model(x.to(self.device)), self.reference(x))

    def differentiate_compiled(self, x):
        def gradient(model, x):
            model(x.requires_grad_())[:, 0].sum().backward()
            return x.grad

        same(gradient(self.compiled, x.to(self.device)), gradient(self.reference, x.clone()))

    def train(self, x):
        def trained(model, x):
            model = copy.deepcopy(model)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
            for _ in range(2):
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(model(x), x).backward()
                optimizer.step()
            return model[0].weight.detach()

        same(trained(self.model, x.to(self.device)), trained(self.reference, x))

    def write_save_and_load(self, x):
        def changed(x):
            x.T[::2].mul_(2)
            x[0] = x[1].flip(0)
            return x

        file = io.BytesIO()
        torch.save(changed(x.to(self.device)), file)
        file.seek(0)
        same(torch.load(file), changed(x.clone()))

    def fall_back(self, x):
        same(torch.special.airy_ai(x.to(self.device)), torch.special.airy_ai(x))

    @torch.no_grad()
    def run_session(self, x, session=None):
        y, twice, positive = (session or self.session).run(None, {"x": x.numpy(), "row": 1})
        same(y, self.reference[:2](x))
        same(twice, x + 2 * torch.from_numpy(y))
        assert positive.tolist() == [np.flatnonzero(y[1]).tolist()]

    def run_new_session(self, x):
        self.run_session(x, InferenceSession(self.graph, device=self.spec))

    @torch.no_grad()
    def cross_front_ends(self, x):
        (y,) = self.session.run(["y"], {"x": tp.asarray(x.to(self.device)), "row": 0})
        same(self.model[2](tensorplug.torch.as_tensor(y)), self.reference(x))

    def make_mistakes(self, x):
        with pytest.raises(RuntimeError):
            self.model(x.to(self.device)[:, 1:])
        with pytest.raises(IndexError):
            x.to(self.device)[torch.tensor([99])].cpu()
        with pytest.raises(IndexError):
            self.session.run(None, {"x": x.numpy(), "row": 99})
        with pytest.raises(ValueError, match="ONNX"):
            InferenceSession(self.graph.SerializeToString()[:-9], device=self.spec)


TASKS = [task for name, task in vars(Work).items() if not name.startswith("_")]


class HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`, of which two fields count the bytes that are in use."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def measure():
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = HeapFigures
    heap, tensors = mallinfo(), tp.device("cpu").memory()
    # The CPU device keeps freed memory for later, up to a limit of its own.
    in_heap = heap.used + heap.mapped - tensors["cached"]
    return dict(zip(SLACK, (tensors["in_use"], sys.getallocatedblocks(), in_heap), strict=True))


def work_until(end, works, inputs, seed):
    """Returns the number of tasks done."""
    choose, done = random.Random(seed).choice, 0
    while time.monotonic() < end:
        choose(TASKS)(choose(works), choose(inputs))
        done += 1
    return done


def soak(seconds):
    faulthandler.dump_traceback_later(seconds + 600, exit=True)  # In case the threads hang.
    torch.manual_seed(0)
    works = [Work(spec) for spec in SPECS]
    inputs = [torch.randn(rows, WIDTH) for rows in ROWS]
    # Fills the caches that only grow. Three calls with one shape make torch.compile compile it.
    for work in works:
        for task in TASKS:
            for x in inputs * 3:
                task(work, x)
    rounds = []
    for number in range(ROUNDS):
        end = time.monotonic() + seconds / ROUNDS
        with ThreadPoolExecutor(THREADS) as pool:
            seeds = range(number * THREADS, (number + 1) * THREADS)
            threads = [pool.submit(work_until, end, works, inputs, seed) for seed in seeds]
        done = sum(thread.result() for thread in threads)
        rounds.append(measure())
        figures = ", ".join(f"{figure} {name}" for name, figure in rounds[-1].items())
        print(f"round {number}: {done} tasks, then {figures}", flush=True)
    return all(now[name] <= rounds[0][name] + SLACK[name] for now in rounds for name in SLACK)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* falls back")
    tp.load_plugin(BUILD / "tests" / "fixtures" / "tensorplug_copyonly.so")
    sys.exit(None if soak(float(sys.argv[1])) else "memory grew")
