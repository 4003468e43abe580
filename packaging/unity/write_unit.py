#!/usr/bin/env python3
"""Writes a C++ file that includes several sources, so that they compile as one unit.

    write_unit.py OUTPUT ROOT SOURCE...

The sources then share one anonymous namespace. So where several declare the same name in it, a
macro gives each its own. Their headers are included first, out of reach of those macros.
"""

import os
import re
import sys
from collections import Counter
from pathlib import Path

PROLOGUE = """\
// Written by packaging/unity/write_unit.py.
#ifndef __clang__
// GCC takes an included source for a header, which should use no private types.
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif"""


def private_names(code: str) -> set[str]:
    """What formatted code declares in its anonymous namespaces."""
    blocks = re.findall(r"^namespace \{$(.*?)^\}  // namespace$", code, re.M | re.S)
    names = set()
    for line in re.findall(r"^(?!template|static_assert)[A-Za-z\[].*", "".join(blocks), re.M):
        line = re.sub(r"\[\[.*?\]\]|alignas\(.*?\)|\bfinal\b|<[^=]*?>", "", line)
        # The first word before a bracket, an initialiser, a base class or the end.
        declared = re.search(r"([\w:]+)(?:[(\[{;]| [={:])", line)
        if declared and "::" not in declared[1] and not declared[1].isupper():
            names.add(declared[1])
    return names - {"decltype", "enum", "operator"}


def leading_includes(code: str) -> list[str]:
    """The includes before any other directive, which could change their meaning."""
    head = re.split(r"^#(?!include)", code, maxsplit=1, flags=re.M)[0]
    return re.findall(r"^#include \S+", head, re.M)


def unit(sources: dict[str, str]) -> str:
    """`sources` maps each path to its code."""
    names = {path: private_names(code) for path, code in sources.items()}
    counts = Counter(name for own in names.values() for name in own)
    includes = [line for code in sources.values() for line in leading_includes(code)]
    lines = [PROLOGUE, *dict.fromkeys(includes)]
    kept: dict[str, str] = {}  # Each shared name that a file cannot give up, and that file.
    for path, code in sources.items():
        suffix = "_in_" + "_".join(Path(path).with_suffix("").parts[-2:])
        shared = []
        for name in sorted(name for name in names[path] if counts[name] > 1):
            # A macro would also rename a member, or a function of another namespace.
            if not re.search(rf"(\.|->|::){name}\b", code):
                shared.append(name)
            elif kept.setdefault(name, path) != path:
                sys.exit(f"{kept[name]} and {path} both have a private `{name}`; rename one")
        lines += [f"#define {name} {name}{suffix}" for name in shared]
        lines += [f'#include "{path}"', *(f"#undef {name}" for name in shared)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    output, root, *paths = sys.argv[1:]
    texts = {os.path.relpath(path, root): Path(path).read_text("utf-8") for path in paths}
    Path(output).write_text(unit(texts), "utf-8")
