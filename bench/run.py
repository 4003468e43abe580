"""Prints our time over the fastest peer's, for the cases of every *_cases.py in this folder."""

import argparse
import importlib
from pathlib import Path

from harness import duration, measure

GROUPS = sorted(
    path.stem.removesuffix("_cases") for path in Path(__file__).parent.glob("*_cases.py")
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    groups = parser.parse_args().groups or GROUPS
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")

    print(f"{'work':50}{'ours':>8}  {'fastest peer':26}{'ratio':>5}  target")
    for group in groups:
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


if __name__ == "__main__":
    main()
