"""The `tensorplug` command: the native tool, told of the plugins in Python packages."""

import os
import sys
from pathlib import Path

from tensorplug import _core
from tensorplug._entry_points import announce_libraries, folders


def main() -> None:
    announce_libraries()
    search = [os.environ.get("TENSORPLUG_PATH", ""), *map(str, folders())]
    environment = {**os.environ, "TENSORPLUG_PATH": os.pathsep.join(filter(None, search))}
    environment["TENSORPLUG_PYTHON"] = sys.executable
    package = Path(__file__).parent
    build = package.parent.parent.parent
    in_build = (build / "build.ninja").exists() and package.parent == build / "interop" / "python"
    tool = build / "tools" / "tensorplug" if in_build else package / _core.tool_path
    os.execve(tool, [str(tool), *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
