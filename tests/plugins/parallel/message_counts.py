"""Counts the messages and bytes that each rank sends in a call, by Open MPI's monitoring.

Run as a program, it prints the rows of the table in docs/mpi.md.
"""

import functools
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2] / "harness"))

from mpi_jobs import mpirun

SETUP = """
import os, tensorplug as tp
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
empty, mebibyte = (tp.pack([tp.ones(n, dtype=tp.float32)], device="mpi(cpu)") for n in (0, 1 << 18))
"""
# These two have no elements to transfer.
HANDSHAKE = "tp.all_reduce(empty)"
UNEVEN_HANDSHAKE = "tp.pack([tp.ones(rank)], device='mpi(cpu)')"
# An all_to_all sends the same pieces as a reduce_scatter.
COLLECTIVES = ["all_reduce", "broadcast_from", "reduce_scatter", "all_gather"]


@functools.cache
def sent_in_job(statement, ranks):
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "pml": "ob1,monitoring",
            "pml_monitoring_enable": "1",
            "pml_monitoring_enable_output": "3",  # A file for each rank.
            "pml_monitoring_filename": f"{folder}/rank",
        }
        options = [word for setting in settings.items() for word in ("--mca", *setting)]
        result = mpirun(*options, sys.executable, "-c", SETUP + statement, ranks=ranks)
        assert result.returncode == 0, result.stderr
        reports = [Path(folder, f"rank.{rank}.prof").read_text() for rank in range(ranks)]
    to_peer = re.compile(r"^E\t\d+\t\d+\t(\d+) bytes\t(\d+) msgs", re.M)
    return np.array([np.array(to_peer.findall(text), int).sum(0)[::-1] for text in reports])


def sent(statement, ranks):
    """For each rank, the messages and the bytes that the statement adds to a job."""
    return sent_in_job(statement, ranks) - sent_in_job("", ranks)


def table_row(ranks):
    """The most messages and the most bytes of any rank."""
    cells = [str(ranks)]
    for statement in (HANDSHAKE, UNEVEN_HANDSHAKE):
        messages, size = sent(statement, ranks).max(0)
        cells.append(f"{messages}, {size} B")
    for name in COLLECTIVES:
        messages, size = sent(f"tp.{name}(mebibyte)", ranks).max(0)
        cells.append(f"{messages}, {size / 2**20:.2f} MiB")
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    for ranks in (2, 3, 4, 8, 12, 16):
        print(table_row(ranks), flush=True)
