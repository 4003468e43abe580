"""Every op at a middle and a large size. See survey.py."""

from collections.abc import Iterator

import survey
from harness import Case

THREADS = ("1", "all")
MEAN_TARGET = 0.6


def cases() -> Iterator[Case]:
    for side in (256, 2048):
        yield from survey.cases(side, 1.25)
