"""Runs scripts and commands as MPI jobs on this machine."""

import os
import subprocess
import sys
import textwrap

# Open MPI's settings, for jobs that stay on this machine and may outnumber its cores.
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # Containers forbid the others.
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, pytest, tensorplug as tp
rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
def own(value, dtype=np.float32, device="mpi(cpu)"):
    return tp.pack([np.asarray(value, dtype)], device=device)
def works(device="mpi(cpu)"):
    assert tp.all_reduce(own(rank + 1, device=device)).item() == ranks * (ranks + 1) / 2
"""


def mpirun(*command, ranks=2, transport="vader"):
    options = ["-n", str(ranks), "--oversubscribe", "--bind-to", "none"]
    return subprocess.run(
        ["mpirun", *options, "--timeout", "600", "--mca", "btl", f"self,{transport}", *command],
        env={**os.environ, **ENVIRONMENT},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def job(script, **options):
    return mpirun(sys.executable, "-c", PRELUDE + textwrap.dedent(script), **options)


def succeed(script, ranks=2, **options):
    result = job(textwrap.dedent(script) + "print('done')", ranks=ranks, **options)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("done") == ranks
