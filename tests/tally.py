"""Sums up the steps of `./dev test`: by JUnit's cases where a step wrote them, else as one each."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case):
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def tally(step):
    report = step.with_suffix(".xml")
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
    counts = Counter(map(outcome, cases))
    if step.with_suffix(".failed").exists():
        counts["failed"] = max(counts["failed"], 1)
    return counts or Counter(passed=1)


total = Counter()
print()
for step in sorted(Path(sys.argv[1]).glob("*.ran")):
    counts = tally(step)
    total += counts
    print(f"{step.stem:18}{'FAILED' if counts['failed'] else 'ok'}")
skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
sys.exit(1 if total["failed"] or not total["passed"] else 0)
