"""Prints our time over the fastest peer's, for the cases of every *_cases.py in this folder."""

import argparse
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import duration, measure

GROUPS = sorted(
    path.stem.removesuffix("_cases") for path in Path(__file__).parent.glob("*_cases.py")
)


def run_group(group: str) -> None:
    for case in importlib.import_module(f"{group}_cases").cases():
        times = measure(case)
        ours = times.pop("tensorplug")
        peer = min(times, key=times.__getitem__)
        ratio = ours / times[peer]
        print(
            f"{case.name:50}{duration(ours):>8}  {f'{duration(times[peer])} {peer}':26}"
            f"{ratio:5.2f}  {case.target:.2f}{'' if ratio <= case.target else '  missed'}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    groups = parser.parse_args().groups or GROUPS
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")

    print(f"{'work':50}{'ours':>8}  {'fastest peer':26}{'ratio':>5}  target", flush=True)
    # A group may need to configure a peer before that starts, so each has a process of its own.
    for group in groups:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(run_group, group).result()


if __name__ == "__main__":
    main()
