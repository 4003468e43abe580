"""Finds the plugins, and the PJRT libraries, that are installed as Python packages.

An entry point of the group `tensorplug.plugins` is named for a kind, and its value
is a package whose folder holds tensorplug_KIND.so or tensorplug_KIND.py.
"""

import os
import warnings
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path

from tensorplug import _core

# The variable from which a kind reads its library's path, and where a wheel puts that library.
_PJRT_LIBRARIES = {
    "TPU_LIBRARY_PATH": ("libtpu", "libtpu.so"),
    "TENSORPLUG_CUDA_LIBRARY": ("jax_plugins", "xla_cuda*/xla_cuda_plugin.so"),
    "TENSORPLUG_PJRT_LIBRARY": ("xla_plugins", "xla_cpu_pjrt/xla_cpu_pjrt.so"),
}

_registered: set[Path] = set()


def _folder_of(entry: EntryPoint) -> Path:
    spec = find_spec(entry.module)
    if spec is None:
        raise ModuleNotFoundError(f"there is no package {entry.module}")
    file = f"tensorplug_{entry.name}.so"
    for location in spec.submodule_search_locations or ():
        if any(Path(location, file).with_suffix(suffix).is_file() for suffix in (".so", ".py")):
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


def _find_installed(package: str, pattern: str) -> Path | None:
    """Returns the last file of a package that matches, without running the package's code."""
    spec = find_spec(package)
    locations = (spec and spec.submodule_search_locations) or ()
    return next((max(files) for at in locations if (files := list(Path(at).glob(pattern)))), None)


def announce_libraries() -> None:
    """Sets the variable of each PJRT library that is installed, unless the user has."""
    for variable, (package, pattern) in _PJRT_LIBRARIES.items():
        if not os.environ.get(variable) and (file := _find_installed(package, pattern)):
            os.environ[variable] = str(file.absolute())


def register_folders() -> None:
    """Lets the runtime search the plugins' folders, and the PJRT client find its libraries."""
    announce_libraries()
    for folder in folders():
        if folder not in _registered:
            _core.add_plugin_dir(folder)
            _registered.add(folder)
