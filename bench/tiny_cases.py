"""Every op on 16 elements, beside NumPy. See survey.py."""

from collections.abc import Iterator

import survey
from harness import Case

THREADS = ("1",)
MEAN_TARGET = 0.7


def cases() -> Iterator[Case]:
    return survey.cases(4, 2.0, with_pytorch=False)
