"""The rows of mutant.h, read from the built plugin."""

import ctypes
import itertools
from typing import NamedTuple

from paths import BUILD

PLUGIN = BUILD / "tests" / "faults" / "mutants" / "tensorplug_mutant.so"
HUGE = 1  # kHuge of mutant.h.


class _Row(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("op", ctypes.c_char_p),
        ("dtype", ctypes.c_char_p),
        ("description", ctypes.c_char_p),
        ("witness", ctypes.c_char_p),
        ("spoil", ctypes.c_void_p),
        ("reach", ctypes.c_int),
    )


class Mutant(NamedTuple):
    name: str
    op: str
    dtype: str
    description: str
    witness: str
    is_huge: bool

    @property
    def spec(self):
        return f"mutant(fault={self.name})"

    @property
    def case(self):
        """The kit's case that must fail."""
        return f"op.{self.op}/{self.dtype}"


def _read_mutants():
    mutant_at = ctypes.CDLL(PLUGIN).mutant_at
    mutant_at.argtypes, mutant_at.restype = [ctypes.c_size_t], ctypes.POINTER(_Row)
    rows = [row.contents for row in itertools.takewhile(bool, map(mutant_at, itertools.count()))]
    texts = Mutant._fields[:-1]
    return [
        Mutant(*(getattr(row, text).decode() for text in texts), row.reach == HUGE) for row in rows
    ]


MUTANTS = _read_mutants()
