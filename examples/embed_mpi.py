"""Embeds the lines of a file with the model of embed.py, data-parallel over MPI ranks.

    mpirun -n 4 python embed_mpi.py lines.txt embeddings.npy

Every rank holds the weights and runs this same program. Each batch is sharded over
the ranks and gathered again, and rank 0 writes the result.
"""

import argparse
import contextlib
import io
import sys
from pathlib import Path

import numpy as np
from embed import MODEL, Embedder, find_model

import tensorplug as tp


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("input", type=Path, help="a UTF-8 file with one sentence to a line")
    parser.add_argument("output", type=Path, help="a .npy file for the rows")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--device", default="cpu", help="the spec of each rank's device")
    parser.add_argument("--batch-size", type=int, default=32, help="on each rank")
    arguments = parser.parse_args()
    if arguments.batch_size < 1:
        parser.error("--batch-size must be at least 1")

    device = tp.device(f"mpi({arguments.device})")
    index = tp.component_index(device, level=0)
    rank = int(tp.unpack(index)[0])
    ranks = int(tp.all_reduce(index, op="max")) + 1
    if rank == 0 and not arguments.output.absolute().parent.is_dir():
        parser.error(f"{arguments.output.parent} is not a folder")

    with arguments.input.open(encoding="utf-8-sig") as lines:
        sentences = [line.rstrip("\n") for line in lines]
    embedder = Embedder(find_model(arguments.model), device)
    # One progress bar is enough.
    with contextlib.redirect_stderr(sys.stderr if rank == 0 else io.StringIO()):
        embeddings = embedder.embed(sentences, arguments.batch_size * ranks)
    if rank == 0:
        np.save(arguments.output, embeddings)
        print(f"{len(sentences)} sentences on {ranks} ranks: {arguments.output}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"embed_mpi.py: {error}")
