# `./dev wheel`: a wheel that needs only the C and C++ runtimes, and MPI for the mpi device.

package_folder() {
  python -c 'import importlib.util, sys
print(*importlib.util.find_spec(sys.argv[1]).submodule_search_locations)' "$1"
}

# Writes the licences of all that the wheel holds of other projects into a folder.
gather_licences() {
  local to=$1 site
  site=$(dirname "$(package_folder nanobind)")
  mkdir -p "$to"
  cp /usr/share/doc/libabsl-dev/copyright "$to/abseil.txt"
  cp /usr/share/doc/libfmt-dev/copyright "$to/fmt.txt"
  cp /usr/share/doc/libgtest-dev/copyright "$to/googletest.txt"
  cp /usr/share/doc/libhwy-dev/copyright "$to/highway.txt"
  cp "$site"/nanobind-*.dist-info/licenses/LICENSE "$to/nanobind.txt"
  cp "$site"/scipy_openblas32-*.dist-info/licenses/LICENSE.txt "$to/openblas.txt"
  # These have theirs in a header's first comment.
  sed '/\*\//q' /usr/include/gemmi/third_party/pocketfft_hdronly.h >"$to/pocketfft.txt"
  sed '/\*\//q' "$site/nanobind/ext/robin_map/include/tsl/robin_map.h" >"$to/robin-map.txt"
  # Debian's files only refer to this one. It is DLPack's too.
  cp /usr/share/common-licenses/Apache-2.0 "$to/Apache-2.0.txt"
}

build_wheel() {
  local work=$build/wheel
  install_debs "${build_debs[@]}" libopenmpi-dev
  install_requirements build wheel
  rm -rf "$work"
  mkdir -p "$work/pkgconfig" "$root/dist"
  # Its LAPACKE is the build of OpenBLAS that is made for bundling, as in NumPy and SciPy.
  python -c 'import scipy_openblas32 as blas; print(blas.get_pkg_config())' \
    | tee "$work/pkgconfig/openblas.pc" >"$work/pkgconfig/lapacke.pc"
  PKG_CONFIG_PATH=$work/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH} \
    pip wheel --no-build-isolation --no-deps --wheel-dir "$work/linked" "$root"
  LD_LIBRARY_PATH=$(package_folder scipy_openblas32)/lib \
    auditwheel repair --exclude 'libmpi*' --wheel-dir "$work/repaired" "$work"/linked/*.whl
  wheel unpack --dest "$work/unpacked" "$work"/repaired/*.whl
  gather_licences "$(echo "$work"/unpacked/*/*.dist-info)/licenses"
  wheel pack --dest-dir "$root/dist" "$work"/unpacked/*
}
