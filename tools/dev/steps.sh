# Runs checks as named steps, so that one that fails does not stop the others.

begin_steps() {
  cd "$root"
  results=$build/results
  rm -rf "$results"
  mkdir -p "$results"
  trap end_jobs EXIT
  # Otherwise these two report a finding and let the test pass.
  export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
  export TSAN_OPTIONS="halt_on_error=1:suppressions='$root/tools/dev/tsan.supp'"
}

end_jobs() { for job in $(jobs -pr); do kill -- "-$job"; done; }

# step NAME COMMAND... It has failed until it has succeeded, in case it is killed.
# A command that writes JUnit XML to $report is counted by its cases.
step() {
  local name=$1 report=$results/$1.xml
  shift
  printf '\n== %s\n' "$name"
  touch "$results/$name.ran" "$results/$name.failed"
  # Not `if "$@"`, which would turn `set -e` off inside the command.
  set +e
  (
    set -e
    "$@"
    rm "$results/$name.failed"
  )
  set -e
}

# beside NAME COMMAND... Runs it in the background, and holds its output until `end_steps`.
beside() {
  echo "Started $1; its output is in $results/$1.log"
  # Job control gives it a process group, by which it is ended if we are.
  set -m
  "${@:2}" >"$results/$1.log" 2>&1 </dev/null &
  set +m
}

end_steps() {
  wait
  find "$results" -name '*.log' -exec cat {} +
  python tests/tally.py "$results"
}

# meson_test FOLDER OPTION...
meson_test() {
  local junit=$1/meson-logs/testlog.junit.xml status=0
  rm -f "$junit"
  meson test --print-errorlogs -C "$@" || status=$?
  cp "$junit" "$report"
  return $status
}

python_test() { pytest -q --junitxml "$report" "$@"; }
