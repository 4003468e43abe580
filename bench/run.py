"""Prints our time over the best peer's, for the cases of every *_cases.py in this folder.

Such a file is a group. It has a function `cases`, and sets THREADS to say whether they run on one
thread, on all, or both ways. It may set MEAN_TARGET for the geometric mean of its ratios.
"""

import argparse
import ast
import importlib
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import report
from harness import Result, measure


def threads_of(file: Path) -> tuple[str, ...]:
    """Reads THREADS from the source, since importing the file would start the peers here."""
    if stated := re.search(r"^THREADS = (.*)", file.read_text(), re.MULTILINE):
        return tuple(ast.literal_eval(stated[1]))
    raise ValueError(f'{file} must set THREADS, such as THREADS = ("1", "all")')


GROUPS = {
    file.stem.removesuffix("_cases"): threads_of(file)
    for file in sorted(Path(__file__).parent.glob("*_cases.py"))
}


def run_group(group: str, options: argparse.Namespace) -> list[Result]:
    module = importlib.import_module(f"{group}_cases")
    results = []
    for case in module.cases():
        if options.match.search(case.name):
            results.append(measure(replace(case, rounds=options.rounds or case.rounds)))
            print(report.line(results[-1]), flush=True)
    if results and hasattr(module, "MEAN_TARGET"):
        print(report.mean_line(results, module.MEAN_TARGET), flush=True)
    return results


def in_new_process(group: str, threads: str, options: argparse.Namespace) -> list[Result]:
    """Every library sizes its pool as it starts, by the cores that the process may use."""
    cores = os.sched_getaffinity(0)
    given = cores if threads == "all" else {max(cores)}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, given)) as process:
        return process.submit(run_group, group, options).result()


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("groups", nargs="*", type=str.lower, help=f"of {', '.join(GROUPS)}")
    parser.add_argument("--match", type=pattern, default="", help="only work with such a name")
    parser.add_argument("--threads", type=str.lower, choices=["1", "all"], help="only on so many")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N")
    chart = Path(os.environ["TENSORPLUG_BUILD"], "performance.svg")
    parser.add_argument("--chart", type=Path, default=chart, help=f"by default {chart}")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")

    print(report.HEADING.rstrip(), flush=True)
    groups: dict[str, list[Result]] = {}
    for group in options.groups or GROUPS:
        for threads in GROUPS[group]:
            if options.threads in (None, threads):
                for result in in_new_process(group, threads, options):
                    groups.setdefault(group, []).append(result)
    if not groups:
        parser.error("no work matches")
    if surveyed := groups.pop("tiny", []) + groups.pop("survey", []):
        report.draw_survey(surveyed, path := options.chart.with_stem("survey"))
        print(f"The chart of all ops is in {path}")
    if groups:
        report.draw(groups, options.chart)
        print(f"The chart is in {options.chart}")


if __name__ == "__main__":
    main()
