"""The record of what the last release made public, in record/. A release runs this file.

It adds what is new in the build, and refuses to drop or change a line.
"""

import os
import re
import sys
from pathlib import Path

import interface

FOLDER = Path(__file__).parent / "record"
API = Path(__file__).parents[2] / "api"
PARTS = {
    "c": lambda build: interface.c_headers(API, build),
    "cpp": lambda build: interface.cpp_headers(API, build),
    "tables": interface.tables,
    "command": interface.command_line,
    "python": lambda build: interface.python_package(),
    "torch": lambda build: interface.front_end("torch"),
    "onnx": lambda build: interface.front_end("onnx"),
}
FRONT_ENDS = ("torch", "onnx")


def recorded(part):
    file = FOLDER / f"{part}.txt"
    return set(file.read_text().splitlines() if file.exists() else ())


def extends(new, old):
    """Whether a Python function only gained defaults, or optional parameters after those it had."""
    for parameter in re.findall(r"\b(\w+)(?=[,)])", old):
        new = re.sub(rf"\b{parameter}=[^,)]*", parameter, new)
    if new == old:
        return True
    added = new.removeprefix(old.removesuffix(")"))
    optional = re.fullmatch(r"((, )?(\*|\w+=[^,]*))+\)", added)
    return old.startswith("tp.") and old.endswith(")") and optional and added != new


def field_offsets(lines):
    """For each struct, the offsets of its fields."""
    offsets = {}
    for line in lines:
        if field := re.match(r"(\w+) at +(\d+):", line):
            offsets.setdefault(field[1], []).append(int(field[2]))
    return offsets


def breaks(before, now):
    """What keeps code that was written for the lines `before` from working with those of `now`."""
    found = [
        f"gone or changed: {old}"
        for old in sorted(before - now)
        if not any(extends(new, old) for new in now - before)
    ]
    released = field_offsets(before)
    fixed = {line.split()[0] for line in before if re.fullmatch(r"\w+ is \d+ bytes", line)}
    for new in sorted(now - before):
        for struct, (offset,) in field_offsets([new]).items():
            if struct in fixed and offset not in released[struct]:
                found.append(f"in a struct that cannot grow: {new}")
            elif struct not in fixed and offset <= max(released.get(struct, [-1])):
                found.append(f"not at the end of its struct: {new}")
    return found


def main():
    build = Path(os.environ["TENSORPLUG_BUILD"])
    parts = {part: set(lines(build)) for part, lines in PARTS.items()}
    if found := [each for part, now in parts.items() for each in breaks(recorded(part), now)]:
        sys.exit("\n".join(found))
    for part, now in parts.items():
        for line in sorted(now - recorded(part)):
            print("added:", line)
        (FOLDER / f"{part}.txt").write_text("".join(f"{line}\n" for line in sorted(now)))


if __name__ == "__main__":
    main()
