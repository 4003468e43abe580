"""OpenXLA's PJRT library for the CPU, and the specs of its devices."""

from importlib.metadata import distribution


def library():
    return distribution("xla-cpu-pjrt").locate_file("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so")


def spec(chip=0, options=""):
    return f'pjrt(library="{library()}"{options}):{chip}'
