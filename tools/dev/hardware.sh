# `./dev hardware-kit`: a wheel and the checks of tests/hardware, for a machine with no network.

# Prints the path of a Python of this version: one on the PATH, or else pyenv's.
find_python() {
  local candidate
  for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
    "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null && return
  done
  return 1
}

python_version_of() { "$1" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null; }

build_hardware_kit() {
  local version=${1:-3.12} python own=() wheel
  [[ $# -le 1 && $version =~ ^3\.[1-9][0-9]$ ]] ||
    refuse "hardware-kit takes one version of Python from 3.10 on, such as 3.12"
  # Another Python than the usual one gets an environment and a build folder of its own.
  if [[ $version != "$(python_version_of python3)" ]]; then
    python=$(find_python "$version") ||
      refuse "there is no python$version to build the wheel with; put one on the PATH"
    [[ -x $venv-$version/bin/pip ]] || "$python" -m venv --clear "$venv-$version"
    own=(TENSORPLUG_VENV="$venv-$version" TENSORPLUG_BUILD="$build/python-$version")
  fi
  env "${own[@]}" "$root/dev" wheel
  wheel=$(find "$root/dist" -name "*-cp${version/./}-*.whl" -printf '%T@ %p\n' | sort -n | tail -1)
  pack_hardware_kit "${wheel#* }"
}

# pack_hardware_kit WHEEL
pack_hardware_kit() {
  local name=tensorplug-hardware-kit
  rm -rf "${build:?}/$name"
  mkdir -p "$build/$name"
  cp "$1" "$root"/tests/hardware/*.py "$root"/bench/{decoder,harness}.py "$build/$name"
  tar -czf "$root/dist/$name.tar.gz" -C "$build" "$name"
  echo "Wrote dist/$name.tar.gz. Unpack it on the machine, and run: python3 $name/check.py cuda"
}
