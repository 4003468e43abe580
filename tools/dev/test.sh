# `./dev test`.

asan_test() {
  configure_sanitized "$build/asan" address,undefined -Dpython=enabled
  meson_test "$build/asan" --no-suite conformance --timeout-multiplier 5
}

tsan_test() {
  configure_sanitized "$build/tsan" thread -Dpython=disabled
  meson_test "$build/tsan" --no-suite conformance --no-suite fuzz --timeout-multiplier 5
}

# The interpreter is not built with ASan, so it is preloaded and leaks are left to the C++ tests.
# ASan holds freed memory back, which the test of flat memory would count.
asan_python_test() {
  meson compile -C "$build/asan" python-modules tensorplug_copyonly
  TENSORPLUG_BUILD=$build/asan ASAN_OPTIONS=detect_leaks=0 \
    LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
    python_test -m "not peers" -k "not million" \
    tests/interop/dlpack/test_dlpack_{import,export,streams,table}.py
}

run_quick_tests() {
  prepare
  meson compile -C "$build"
  begin_steps
  step native meson_test "$build"
  step python python_test -m "not peers"
  end_steps
}

run_full_tests() {
  install_linters
  install_release_tools
  prepare full lint wheel
  meson compile -C "$build"
  begin_steps
  # The tests mostly use one core, so the linters take what is left.
  beside lint lint_steps
  step native meson_test "$build"
  step python python_test
  # These too use one core, and the builds that follow use all.
  beside packages step packages python_test tests/release -m "not long"
  step asan asan_test
  step asan-python asan_python_test
  step tsan tsan_test
  end_steps
}
