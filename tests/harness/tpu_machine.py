"""A made-up machine with TPUs or GPUs: a PCI bus in a folder, and the PJRT test double."""

import textwrap

from paths import BUILD

DOUBLE = BUILD / "tests" / "plugins" / "tpu" / "pjrt_double.so"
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

    def __init__(self, folder, run_python):
        self.bus, self.log_file, self.double = folder / "bus", folder / "log", DOUBLE
        self.run_python = run_python
        self.plug("0x8086", V5E)
        self.plug(GOOGLE, GOOGLE_NIC)
        self.environment = {
            "TENSORPLUG_TEST_PCI_BUS": str(self.bus),
            "TPU_LIBRARY_PATH": str(DOUBLE),
            "TENSORPLUG_PJRT_LIBRARY": "/no/such.so",
            "TPU_SKIP_MDS_QUERY": "",
            "DOUBLE_LOG": str(self.log_file),
        }

    def add_gpus(self):
        """Makes the double NVIDIA's driver and XLA's CUDA library."""
        driver = self.bus.with_name("driver")
        driver.mkdir()
        (driver / "libcuda.so.1").symlink_to(DOUBLE)
        self.environment |= {
            "LD_LIBRARY_PATH": str(driver),
            "TENSORPLUG_CUDA_LIBRARY": str(DOUBLE),
            "DOUBLE_PLATFORM": "cuda",
        }

    def plug(self, vendor, device):
        slot = self.bus / str(len(list(self.bus.glob("*"))))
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
