"""Follows a page of the manual from top to bottom, as a reader at a terminal would."""

import doctest
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

from mpi_jobs import ENVIRONMENT as MPI_ENVIRONMENT
from paths import ROOT

# Each command starts where the last one left off, in its folder and with its variables.
SHELL = ["bash", "-o", "pipefail", "-c", """trap 'env -0 >"$0"' EXIT; eval "$1" """]
PRINTED = re.compile(r"^ *print\(.*\)  # (.*\n)", re.MULTILINE)


class Reader:
    """Starts in a scratch copy of the checkout, with the build's `tensorplug` at hand."""

    def __init__(self, folder, build, excused=()):
        self.folder, self.build, self.excused = folder, build, excused
        checkout = folder / "checkout"
        for name in ("api", "docs", "examples", "tests"):
            ignore = shutil.ignore_patterns("__pycache__", "build")
            shutil.copytree(ROOT / name, checkout / name, ignore=ignore)
        shutil.copy(ROOT / "pyproject.toml", checkout)
        (checkout / "dev").write_text(f'#!/bin/sh\nexec {shlex.quote(str(ROOT / "dev"))} "$@"\n')
        (checkout / "dev").chmod(0o755)

        prefix = str(folder / "installed")
        packages = sysconfig.get_path("platlib", vars={"base": prefix, "platbase": prefix})
        programs = [build / "tools", Path(sys.executable).parent, os.environ["PATH"]]
        self.environment = {
            **os.environ,
            **MPI_ENVIRONMENT,
            "OMPI_MCA_btl": "self,vader",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "PATH": os.pathsep.join(map(str, programs)),
            "PIP_NO_INDEX": "1",
            "PIP_PREFIX": prefix,
            "PWD": str(checkout),
            "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], packages]),
            "TENSORPLUG_BUILD": str(build),
        }

    def follow(self, page):
        blocks = page.blocks
        for index, block in enumerate(blocks):
            if block.note == "quotes":
                self.compare_with_source(block)
            elif block.note == "diagram":
                for path in re.findall(r"\w+/[\w/]*(?:\.\w+)?", block.text):
                    found = (ROOT / path).exists() or (ROOT / "core" / path).exists()
                    assert found, f"{block.where}: there is no {path}"
            elif block.note == "file":
                later = (shlex.split(line) for after in blocks[index:] for line in after.commands)
                assert any(block.path in words for words in later), f"{block.where}: never used"
                self.save(block.path, block.text)
            elif block.language == "sh":
                self.run_shell(block)
            elif block.language == "python":
                self.run_python(block)
            elif block.language == "pycon":
                assert block.text.startswith(">>> "), f"{block.where}: no prompt"
                self.save("session.txt", block.text)
                self.run(block, "python -m doctest -o ELLIPSIS session.txt")
            else:
                raise AssertionError(f"{block.where}: no way to run it; see CONTRIBUTING.md")

    def compare_with_source(self, block):
        path = ROOT / block.path
        if path.suffix in (".c", ".cc"):
            units = json.loads((self.build / "compile_commands.json").read_text())
            compiled = {Path(unit["directory"], unit["file"]).resolve() for unit in units}
            assert path.resolve() in compiled, f"{block.where}: {block.path} is not compiled"
        lines, length = path.read_text().splitlines(keepends=True), block.text.count("\n")
        runs = (textwrap.dedent("".join(lines[i : i + length])) for i in range(len(lines)))
        assert block.text in runs, f"{block.where}: {block.path} does not say this"

    def run_shell(self, block):
        commands = [command for command in block.commands if command not in self.excused]
        output = ""
        for number, command in enumerate(commands, 1):
            output += self.run(block, command, block.note == "fails" and number == len(commands))
        compare(block, block.output, output)

    def run_python(self, block):
        self.save("example.py", block.text)
        output = self.run(block, "python example.py", block.note == "fails")
        commented = "".join(PRINTED.findall(block.text))
        compare(block, commented + (block.output or "") or None, output)

    def save(self, name, text):
        Path(self.environment["PWD"], name).write_text(text)

    def run(self, block, command, fails=False):
        state = self.folder / "environment"
        result = subprocess.run(
            [*SHELL, state, command],
            cwd=self.environment["PWD"],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert result.returncode == int(fails), (
            f"{block.where}: `{command}` exited with {result.returncode}\n"
            + (result.stdout + result.stderr)[-8000:]
        )
        self.environment = dict(entry.split("=", 1) for entry in state.read_text().split("\0")[:-1])
        return result.stdout


def compare(block, shown, output):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert shown is None or doctest.OutputChecker().check_output(shown, output, flags), (
        f"{block.where}: the page shows\n{shown}but the output is\n{output}"
    )
