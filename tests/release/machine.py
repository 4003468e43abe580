"""A user's machine: commands that see none of the developer's environment."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

SYSTEM_PATH = "/usr/bin:/bin"


def hiding(*paths):
    """The start of a command for which these folders are empty, and these files unreadable."""
    words = ["bwrap", "--dev-bind", "/", "/"]
    for path in sorted({Path(path).resolve() for path in paths if Path(path).exists()}):
        words += ["--tmpfs", path] if path.is_dir() else ["--ro-bind", os.devnull, path]
    return words


@dataclass
class Machine:
    folder: Path
    variables: dict = field(default_factory=dict)
    sandbox: list = field(default_factory=list)

    def run(self, *command, succeeds=True, **variables):
        """Returns the command's output, and if it is to fail, its errors too."""
        ours = ("TENSORPLUG", "PYTHON", "CONDA", "LD_", "PKG_CONFIG")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        # Without the last, the build would find dlpack.h among the developer's packages.
        environment |= {"PATH": SYSTEM_PATH, "TENSORPLUG_VENV": os.devnull}
        environment |= {"TPU_LIBRARY_PATH": os.devnull, "JAX_PLATFORMS": "cpu"}
        result = subprocess.run(
            [*self.sandbox, *command],
            cwd=self.folder,
            env=environment | self.variables | variables,
            capture_output=True,
            text=True,
            timeout=3600,
        )
        both = result.stdout + result.stderr
        assert (result.returncode == 0) == succeeds, f"{result.returncode}: {both[-8000:]}"
        return result.stdout if succeeds else both
