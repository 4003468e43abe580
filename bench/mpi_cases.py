"""The all-reduce of mpi(cpu) beside the bare call, in a job of two ranks on shared memory.

This file is also the job: its rank 0 reads which of the two to run from standard input.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from harness import Case

import tensorplug as tp

THREADS = ("all",)

# Each request to the job makes this many calls, to hide the time of sending the request.
CALLS = 8
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


def serve() -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    part = np.full(4 << 20, world.rank + 1, np.float32)
    total = np.empty_like(part)
    x = tp.pack([part], device="mpi(cpu)")
    ways: dict[str, Callable[[], object]] = {
        "ours": partial(tp.all_reduce, x),
        "bare": partial(world.Allreduce, part, total),
    }
    ways["bare"]()
    np.testing.assert_array_equal(tp.all_reduce(x).to_device("cpu"), total)
    while way := world.bcast(sys.stdin.readline().strip() if world.rank == 0 else None):
        for _ in range(CALLS):
            ways[way]()
        if world.rank == 0:
            print(flush=True)


def cases() -> Iterator[Case]:
    command = ["mpirun", "-n", "2", "--oversubscribe", sys.executable, __file__]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=os.environ | SETTINGS, stdin=pipe, stdout=pipe) as job:

        def request(way: bytes) -> None:
            assert job.stdin
            assert job.stdout
            job.stdin.write(way + b"\n")
            job.stdin.flush()
            if not job.stdout.readline():
                raise RuntimeError("the MPI job has ended")

        name = f"16 MiB all-reduce on 2 MPI ranks, {CALLS} times"
        yield Case(
            name, 1.1, partial(request, b"ours"), {"MPI_Allreduce": partial(request, b"bare")}
        )


if __name__ == "__main__":
    serve()
