# Formatters, linters and the type checker.

# The frozen headers stay as they were released.
sources() { git ls-files --cached --others --exclude-standard "$@" ':!tests/abi/*/include'; }

# Of the C and C++ files, those that this build compiles. Version 22 is three times as fast as 19,
# since it leaves system headers alone.
tidy() {
  python -c 'import json, os, sys
for entry in json.load(sys.stdin):
    print(os.path.relpath(os.path.join(entry["directory"], entry["file"])))' \
    <"$build/compile_commands.json" | grep -Fxf <(sources '*.c' '*.cc') | sort -u |
    xargs -n 4 -P "$(nproc)" nice clang-tidy-22 --quiet -p "$build" --extra-arg=-w
}

# With the four libraries, bench/matmul_libraries.cc is configured, and so linted.
install_linters() {
  install_debs clang-format-19 clang-tidy-22 git shellcheck \
    libblis-dev libdnnl-dev libopenblas-dev libxsmm-dev
}

lint_steps() {
  mapfile -t native < <(sources '*.c' '*.cc' '*.h' '*.hpp')
  step clang-format clang-format-19 --dry-run --Werror "${native[@]}"
  step ruff-check ruff check
  step ruff-format ruff format --check
  step shellcheck shellcheck --external-sources --check-sourced dev .ci/run
  step mypy-package mypy api interop/python
  # These see the built package, which has the stubs of the ops.
  step mypy-programs mypy bench examples/*.py
  step clang-tidy tidy
}

run_linters() {
  install_linters
  build_product full lint
  begin_steps
  lint_steps
  end_steps
}
