# Formatters, linters and the type checker.

# The frozen headers stay as they were released.
sources() { git ls-files --cached --others --exclude-standard "$@" ':!tests/abi/*/include'; }

# compiled REGEX: the sources whose object files' paths match.
compiled() {
  python -c 'import json, os, re, sys
for entry in json.load(sys.stdin):
    if re.search(sys.argv[1], entry["output"]):
        print(os.path.relpath(os.path.join(entry["directory"], entry["file"])))' "$1" \
    <"$build/compile_commands.json" | sort -u
}

every_file() { compiled . | grep -Fxf <(sources '*.c' '*.cc'); }

# For CI. The units of packaging/unity hold nearly all of the product, and parse each header once
# for a dozen files. Of the other files, it takes those that changed last.
units_and_recent_files() {
  compiled '^packaging/unity/(?!.*-by-file)'
  { git ls-files --modified --others --exclude-standard && git log --format= --name-only; } |
    grep -Fxf <(compiled '^(?!packaging/unity/)') | awk '!seen[$0]++ && ++count <= 15'
}

# tidy LIST OPTION... Version 22 is three times as fast as 19, since it leaves system headers alone.
tidy() {
  "$1" | xargs -n 1 -P "$(nproc)" nice clang-tidy-22 --quiet --config-file=.clang-tidy \
    -p "$build" --extra-arg=-w "${@:2}"
}

# With these, bench/matmul_libraries.cc is configured, and so linted.
install_linted_libraries() { install_debs libblis-dev libdnnl-dev libxsmm-dev; }

install_linters() { install_debs clang-format-19 clang-tidy-22 git shellcheck; }

# lint_steps LIST OPTION... The arguments are for `tidy`.
lint_steps() {
  mapfile -t native < <(sources '*.c' '*.cc' '*.h' '*.hpp')
  step clang-format clang-format-19 --dry-run --Werror "${native[@]}"
  step ruff-check ruff check
  step ruff-format ruff format --check
  step shellcheck shellcheck --external-sources --check-sourced dev .ci/run
  step mypy-package mypy api interop/python
  # These see the built package, which has the stubs of the ops.
  step mypy-programs mypy bench examples/*.py
  step mypy-front-ends mypy -p tensorplug.torch -p tensorplug.onnx -p tensorplug._frontend -m tensorplug._torch_backend
  step clang-tidy tidy "$@"
}

run_linters() {
  install_linted_libraries
  install_linters
  build_product full lint
  begin_steps
  lint_steps every_file
  end_steps
}
