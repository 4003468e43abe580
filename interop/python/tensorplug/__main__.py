"""The `tensorplug` command: the native tool, told of the plugins in Python packages."""

import os
import sys
from pathlib import Path

from tensorplug import _core
from tensorplug._entry_points import folders


def main() -> None:
    search = [os.environ.get("TENSORPLUG_PATH", ""), *map(str, folders())]
    environment = {**os.environ, "TENSORPLUG_PATH": os.pathsep.join(filter(None, search))}
    tool = Path(__file__).parent / _core.tool_path
    if not tool.is_file():
        tool = Path(__file__).parents[3] / "tools" / "tensorplug"  # In a build folder.
    os.execve(tool, [str(tool), *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
