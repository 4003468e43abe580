"""Runs the conformance kit on mutants, and lists those that it misses."""

import argparse
import fnmatch
import re
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "harness"))

from mutant_table import MUTANTS, PLUGIN

from paths import BUILD

KIT = BUILD / "tests" / "conformance" / "tensorplug-check"
FLOOR = 0.98
THOROUGH = ["--thorough", "--timeout", "300"]


def check(spec, *options):
    """The kit's exit status, and the names of the cases that found something wrong."""
    done = subprocess.run([KIT, PLUGIN, spec, *options], capture_output=True, text=True)
    if done.returncode not in (0, 1) and "no case matches" not in done.stderr:
        raise RuntimeError(f"the kit could not check {spec}: {done.stderr}")
    # No mutant is meant to crash or hang, so the kit gets no credit for that.
    if re.search(r"^rule 2\.[12]:", done.stdout, re.MULTILINE):
        return done.returncode, []
    return done.returncode, re.findall(r"^FAILED (\S+)", done.stdout, re.MULTILINE)


def is_caught(mutant):
    """Runs only the case of the mutant's op and dtype, since no other may take the blame."""
    thorough = THOROUGH * mutant.is_huge
    return check(mutant.spec, "--only", mutant.case, *thorough) == (1, [mutant.case])


def score(mutants):
    """Prints each miss and the total, and returns the share that the kit catches."""
    caught = 0
    for mutant in mutants:
        if is_caught(mutant):
            caught += 1
        else:
            print(f"missed {mutant.name} ({mutant.case}): {mutant.description}", flush=True)
    print(f"caught {caught} of {len(mutants)}")
    return caught / len(mutants)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of names, such as 'matmul_*'")
    parser.add_argument("--no-huge", action="store_true", help="skip faults that need gigabytes")
    args = parser.parse_args()
    chosen = [
        mutant
        for mutant in MUTANTS
        if any(fnmatch.fnmatch(mutant.name, pattern) for pattern in args.patterns)
        and not (args.no_huge and mutant.is_huge)
    ]
    if not chosen:
        parser.error("no mutant has such a name")
    return int(score(chosen) < FLOOR)


if __name__ == "__main__":
    sys.exit(main())
