"""A made-up machine with TPU chips: a PCI bus in a folder, and the PJRT test double."""

import textwrap

GOOGLE, V5E, GOOGLE_NIC = "0x1ae0", "0x0063", "0x0042"

PRELUDE = """
import ctypes, os, sys, time
import numpy as np
import tensorplug as tp

def failure(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError("it did not fail")
"""


class Machine:
    """Runs scripts in new processes, which see this bus and the double."""

    def __init__(self, folder, double, run_python):
        self.bus, self.log_file, self.double = folder / "bus", folder / "log", double
        self.run_python = run_python
        self.plug("0x8086", V5E)
        self.plug(GOOGLE, GOOGLE_NIC)
        self.environment = {
            "TENSORPLUG_TEST_PCI_BUS": str(self.bus),
            "TPU_LIBRARY_PATH": str(double),
            "TPU_SKIP_MDS_QUERY": "",
            "DOUBLE_LOG": str(self.log_file),
        }

    def plug(self, vendor, device):
        slot = self.bus / f"0000:{vendor}:{device}"
        slot.mkdir(parents=True)
        (slot / "vendor").write_text(vendor + "\n")
        (slot / "device").write_text(device + "\n")

    def run(self, script, **environment):
        script = PRELUDE + textwrap.dedent(script)
        return self.run_python(script, **{**self.environment, **environment})

    def refusal(self, spec, **environment):
        return self.run(f"print(failure(lambda: tp.device({spec!r})))", **environment)

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""
