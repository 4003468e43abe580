# Installs what is missing, and sets up build folders.

venv=${TENSORPLUG_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/tensorplug/venv}
build=$(realpath -m "${TENSORPLUG_BUILD:-$root/build}")
export TENSORPLUG_BUILD=$build PATH=$build/tools:$venv/bin:$PATH JAX_PLATFORMS=cpu
export PYTHONPATH=$build/interop/python${PYTHONPATH:+:$PYTHONPATH}
# ONNX Runtime, a peer in the tests and benchmarks, would report its use over the network.
export ORT_DISABLE_TELEMETRY=1
# Lets ccache serve a clone in another folder.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1

install_debs() {
  local package missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    echo "Not Debian or Ubuntu; assuming the equivalents of: $*" >&2
    return
  fi
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_requirements() {
  local name
  [[ -x $venv/bin/pip ]] || python3 -m venv --clear "$venv"
  for name; do
    cmp -s "$root/requirements/$name.txt" "$venv/$name.txt" && continue
    echo "Installing requirements/$name.txt into $venv"
    "$venv/bin/pip" install --quiet -r "$root/requirements/$name.txt"
    cp "$root/requirements/$name.txt" "$venv/$name.txt"
  done
}

# is_configured FOLDER OPTION...
is_configured() { [[ $(cat "$1/dev-settings" 2>/dev/null) == "$venv ${*:2}" ]]; }

# A folder that was set up otherwise, as by plain Meson, is set up afresh.
configure() {
  local folder=$1 wipe=()
  shift
  is_configured "$folder" "$@" && return
  [[ -f $folder/build.ninja ]] && wipe=(--wipe)
  meson setup "${wipe[@]}" "$folder" "$root" "$@"
  echo "$venv $*" >"$folder/dev-settings"
}

# configure_sanitized FOLDER SANITIZERS OPTION...
configure_sanitized() {
  configure "$1" -Db_sanitize="$2" -Db_lundef=false -Db_ndebug=false -Doptimization=1 "${@:3}"
}

# What Meson needs for the library, the CPU device and the Python package.
build_debs=(ccache g++ gemmi-dev libabsl-dev libfmt-dev libgtest-dev libhwy-dev liblapacke-dev
  libopenblas-dev pkg-config python3-dev python3-venv)

prepare() {
  install_debs "${build_debs[@]}" libgmock-dev libopenmpi-dev meson ocl-icd-opencl-dev \
    openmpi-bin patchelf pocl-opencl-icd
  install_requirements build base "$@"
  configure "$build" -Dpython=enabled -Dtests=true
}

# A later `prepare` sets the folder up again, to find MPI and the tests. ccache keeps what was built.
build_demo() {
  install_debs "${build_debs[@]}"
  install_requirements build
  is_configured "$build" -Dpython=enabled -Dtests=true ||
    configure "$build" -Dpython=enabled -Dtests=false
  ninja -C "$build" demo
}

# What users need, without the tests.
build_product() {
  prepare "$@"
  ninja -C "$build" product
}
