"""OpenXLA's PJRT library for the CPU, and the specs of its devices."""

import sysconfig
from pathlib import Path


def library():
    """It may be missing, since the quick tests import modules whose tests they leave out."""
    return Path(sysconfig.get_path("platlib"), "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so")


def spec(chip=0, options=""):
    return f'pjrt(library="{library()}"{options}):{chip}'
