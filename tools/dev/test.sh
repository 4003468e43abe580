# `./dev test`.

# Compiling takes far longer than these tests run, so the builds are not optimized and hold only
# what the tests load. The kit is left out.
build_sanitized() {
  local name
  configure_sanitized "$build/asan" address,undefined -Doptimization=0 -Dpython=enabled
  configure_sanitized "$build/tsan" thread -Doptimization=0 -Dpython=enabled
  for name in asan tsan; do nice ninja -C "$build/$name" meson-test-prereq sanitized-python; done
}

# sanitized_python_test NAME OPTION... The interpreter has no sanitizer, so that is preloaded.
# A report ends the process, and pytest must not have captured it.
sanitized_python_test() {
  TENSORPLUG_BUILD=$build/$1 \
    LD_PRELOAD="$(c++ -print-file-name="lib$1.so") $(c++ -print-file-name=libstdc++.so)" \
    python_test --capture=sys "${@:2}"
}

# Leaks are left to the C++ tests. ASan holds freed memory back, which the test of flat memory
# would count.
asan_python_test() {
  ASAN_OPTIONS=detect_leaks=0 sanitized_python_test asan -m "not peers" -k "not million" \
    tests/interop/dlpack/test_dlpack_{import,export,streams,table}.py
}

# tsan_python_test MARKS. TSan cannot see how XLA orders its own threads, so `pjrt` is left out.
tsan_python_test() {
  mapfile -t files < <(grep -rl --include='*.py' 'pytest.mark.threads' tests)
  sanitized_python_test tsan -m "$1" -k "not pjrt" "${files[@]}"
}

# sanitizer_steps STRIDE MARKS TSAN_OPTION... Every STRIDEth allocation and hook call is made to
# fail. MARKS choose the Python tests that run under TSan.
sanitizer_steps() {
  export TENSORPLUG_FAILURE_STRIDE=$1
  step sanitizer-builds build_sanitized
  step asan meson_test "$build/asan" --timeout-multiplier 10
  step asan-python asan_python_test
  step tsan meson_test "$build/tsan" --timeout-multiplier 10 "${@:3}"
  step tsan-python tsan_python_test "$2"
}

# These tests use one thread, and take minutes under a sanitizer.
short_sanitizer_steps() {
  export GTEST_FILTER='-Jit.AHundredThousandOps*:Tape.NeitherRunsNorFrees*:Table.EverySampleRuns*'
  sanitizer_steps 41 "threads and not peers" --no-suite hardening
}

soak_front_ends() { PYTHONPATH=tests/harness:$PYTHONPATH python tests/hardening/soak_front_ends.py "$1"; }

run_quick_tests() {
  prepare
  meson compile -C "$build"
  begin_steps
  step native meson_test "$build"
  step python python_test -m "not peers and not long"
  end_steps
}

# What the build does not need. The tests import little of the peers, so pip need not compile them.
install_the_rest() {
  install_linters
  install_release_tools
  PIP_COMPILE=0 install_requirements full lint wheel
}

run_full_tests() {
  install_linted_libraries
  prepare
  begin_steps
  beside install step install install_the_rest
  meson compile -C "$build"
  wait
  # The tests mostly use one core. The linters and the builds are niced, and take what is left.
  beside lint lint_steps units_and_recent_files --checks=-bugprone-suspicious-include
  beside sanitizers short_sanitizer_steps
  step native meson_test "$build"
  step python python_test -m "not long"
  step torch python_test tests/interop/torch -m "not long"
  step onnx python_test tests/interop/onnx -m "not long"
  step soak-front-ends soak_front_ends 6
  step packages python_test tests/release -m "not long"
  end_steps
}
