# `./dev release-check`: the checks that are too long for CI. Each step is a function check_NAME.

release_steps=(lint sanitizers kit libraries torch oldest_torch onnx packages newest arm fuzz soak)

install_release_tools() { install_debs bubblewrap clang-19 cmake git iproute2 libclang-rt-19-dev; }

check_lint() { tidy every_file; }

check_sanitizers() { sanitizer_steps 7 threads; }

library_suites=tests/interop/python/test_library_suites.py

check_kit() { python_test -m long --ignore "$library_suites"; }

check_libraries() { python_test -m long "$library_suites"; }

check_torch() { python_test -m long tests/interop/torch; }

# The oldest release that the manual names. It goes before the environment's on the path.
check_oldest_torch() {
  local folder=$build/oldest-torch
  [[ -d $folder/torch ]] || pip install --quiet --no-compile --target "$folder" 'torch==2.11.*'
  PYTHONPATH=$folder:$PYTHONPATH python_test -m "not long" tests/interop/torch
}

check_onnx() { python_test -m long tests/interop/onnx; }

check_packages() { python_test tests/release; }

# Clang, and the newest of each library. Optimising would double the time.
check_newest() {
  local prefix=$build/newest-libraries
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    dlpack fmt libabseil libhwy
  # They need their own C++ runtime, which is newer than the system's.
  export CC="ccache clang-19" CXX="ccache clang++-19" LDFLAGS=-L$prefix/lib LD_LIBRARY_PATH=$prefix/lib
  rm -rf "$build/newest"
  configure "$build/newest" -Dpython=enabled -Doptimization=0 -Db_ndebug=false \
    -Dpkg_config_path="$prefix/lib/pkgconfig" -Ddlpack_include="$prefix/include"
  meson compile -C "$build/newest"
  PYTHONPATH=$build/newest/interop/python python examples/demo.py
  meson_test "$build/newest" --no-suite conformance --timeout-multiplier 10
  # The kit has a clock of its own, and this build is slow and shares the cores.
  "$build/newest/tools/tensorplug" check cpu --timeout 600
}

check_fuzz() {
  CC="ccache clang-19" CXX="ccache clang++-19" \
    configure_sanitized "$build/fuzz" address,undefined -Dpython=disabled \
    -Dc_args=-fsanitize=fuzzer-no-link -Dcpp_args='-fsanitize=fuzzer-no-link -Wno-pass-failed'
  meson_test "$build/fuzz" --suite fuzz --timeout-multiplier 0 \
    --test-args="-max_total_time=${TENSORPLUG_FUZZ_SECONDS:-60}"
}

check_soak() {
  local seconds=${TENSORPLUG_SOAK_SECONDS:-300}
  step soak-front-ends soak_front_ends "$seconds"
  meson_test "$build" soak --no-rebuild --verbose --timeout-multiplier 0 --test-args="$seconds"
}

run_release_check() {
  local name
  (($#)) || set -- "${release_steps[@]}"
  for name; do
    [[ " ${release_steps[*]} " == *" $name "* ]] || refuse "release-check has no step \`$name\`"
  done
  if [[ " $* " =~ \ (newest|packages)\  ]] && ! command -v micromamba >/dev/null; then
    refuse "the step \`${BASH_REMATCH[1]}\` installs from conda-forge: put micromamba on PATH"
  fi
  if [[ " $* " == *" arm "* ]] && ! grep -qx ID=debian /etc/os-release; then
    refuse "the step \`arm\` needs Debian, whose mirrors also have the Arm packages"
  fi
  # Not in the step, since steps run side by side and APT does not.
  [[ " $* " != *" arm "* ]] || install_arm_tools
  install_linted_libraries
  install_linters
  install_release_tools
  prepare full wheel
  # This also fills the cache from which the packages are built.
  meson compile -C "$build"
  begin_steps
  # One step for each core. With more, tests would run past their time limits.
  for name; do
    while (($(jobs -pr | wc -l) >= $(nproc))); do wait -n || true; done
    beside "$name" step "$name" "check_$name"
  done
  end_steps
}
