"""Finds the plugins, and the TPU plugin's library, that are installed as Python packages.

An entry point of the group `tensorplug.plugins` is named for a kind, and its value
is a package whose folder holds tensorplug_KIND.so.
"""

import os
import warnings
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path

from tensorplug import _core

_registered: set[Path] = set()


def _folder_of(entry: EntryPoint) -> Path:
    spec = find_spec(entry.module)
    if spec is None:
        raise ModuleNotFoundError(f"there is no package {entry.module}")
    file = f"tensorplug_{entry.name}.so"
    for location in spec.submodule_search_locations or ():
        if Path(location, file).is_file():
            return Path(location).absolute()
    raise FileNotFoundError(f"the package {entry.module} holds no {file}")


def folders() -> list[Path]:
    """Returns the plugins' folders, and warns of each entry point that is broken."""
    found = []
    for entry in entry_points(group="tensorplug.plugins"):
        try:
            found.append(_folder_of(entry))
        except Exception as error:  # Finding a package runs the code of its parents.
            message = f"skipping the tensorplug plugin {entry.name}: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
    return found


def announce_libtpu() -> None:
    """Sets TPU_LIBRARY_PATH as importing the libtpu wheel would, without running its code."""
    spec = find_spec("libtpu")
    if spec and spec.origin and not os.environ.get("TPU_LIBRARY_PATH"):
        os.environ["TPU_LIBRARY_PATH"] = str(Path(spec.origin).with_name("libtpu.so"))


def register_folders() -> None:
    """Lets the runtime search the plugins' folders, and the TPU plugin find its library."""
    announce_libtpu()
    for folder in folders():
        if folder not in _registered:
            _core.add_plugin_dir(folder)
            _registered.add(folder)
