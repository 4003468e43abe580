"""Lists what is public in a build, one fact to a line."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from types import WrapperDescriptorType

from clang.cindex import AccessSpecifier, CursorKind, Index, TranslationUnit


def output(*command):
    return subprocess.check_output(command, text=True)


def declarations(headers, build, file, *flags):
    """Of `file` and what it includes from `headers`, a folder such as api/."""
    builtin = output("cc", "-print-file-name=include").strip()
    flags = [*flags, f"-I{headers}", f"-isystem{build / 'api'}", f"-isystem{builtin}"]
    options = TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD
    options |= TranslationUnit.PARSE_SKIP_FUNCTION_BODIES
    unit = Index.create().parse(Path(headers, "tensorplug", file), flags, options=options)
    assert not [found.spelling for found in unit.diagnostics if found.severity >= found.Error]
    return [
        cursor
        for cursor in unit.cursor.get_children()
        if cursor.location.file and Path(cursor.location.file.name).is_relative_to(headers)
    ]


def fields(record):
    """Those of an anonymous union too."""
    for child in record.get_children():
        if child.kind == CursorKind.FIELD_DECL:
            yield child
        elif child.kind == CursorKind.UNION_DECL:
            yield from fields(child)


def spelling(type):
    return re.sub(r"\b(struct|enum) ", "", type.get_canonical().spelling)


def layout(struct):
    name, end = struct.spelling, 0
    members = list(fields(struct))
    for field in members:
        offset = struct.type.get_offset(field.spelling) // 8
        end = offset + field.type.get_size()
        yield f"{name} at {offset:3}: {field.spelling}, {spelling(field.type)}"
    if members[0].spelling != "struct_size":
        yield f"{name} is {struct.type.get_size()} bytes"
    # The runtime alone makes tensors. Elsewhere a later field would leave struct_size as it is.
    elif name != "TpTensor":
        assert end == struct.type.get_size(), f"{name} may grow, so it must not end in padding"


def c_headers(headers, build):
    for cursor in declarations(headers, build, "plugin.h", "-xc", "-std=c11"):
        name = cursor.spelling
        if cursor.kind == CursorKind.STRUCT_DECL and cursor.is_definition():
            yield from layout(cursor)
        elif cursor.kind == CursorKind.ENUM_DECL:
            yield from (f"{each.spelling} = {each.enum_value}" for each in cursor.get_children())
        elif cursor.kind == CursorKind.FUNCTION_DECL:
            yield f"{name}: {spelling(cursor.type)}"
        elif cursor.kind == CursorKind.TYPEDEF_DECL:
            meaning = spelling(cursor.underlying_typedef_type)
            yield f"typedef {name}" + (f": {meaning}" if meaning != name else "")
        elif cursor.kind == CursorKind.MACRO_DEFINITION and name.startswith("TP_"):
            body = "".join(token.spelling for token in cursor.get_tokens()).removeprefix(name)
            yield f"#define {name} {'' if name == 'TP_ABI_VERSION' else body}".rstrip()


def cpp_names(cursor, scope):
    hidden = (AccessSpecifier.PRIVATE, AccessSpecifier.PROTECTED)
    name = cursor.spelling
    if cursor.access_specifier in hidden or not name or name == "internal":
        return
    is_special = name in ("operator=", scope.split("::")[-2:][0]) or name.startswith("~")
    if cursor.kind.is_declaration() and scope and not is_special:
        yield scope + name
    if cursor.kind in (CursorKind.NAMESPACE, CursorKind.CLASS_DECL, CursorKind.STRUCT_DECL):
        for child in cursor.get_children():
            yield from cpp_names(child, f"{scope}{name}::")


def cpp_headers(headers, build):
    # This one includes all the others.
    for cursor in declarations(headers, build, "gradient.hpp", "-xc++", "-std=c++20"):
        if cursor.kind == CursorKind.NAMESPACE:
            yield from cpp_names(cursor, "")


def plugin_files(build):
    return sorted(build.glob("tensorplug_*.so"))


def tables(build):
    return output(build / "tests" / "abi" / "list_tables", *plugin_files(build)).splitlines()


def command_line(build):
    tool = build / "tools" / "tensorplug"
    for command in re.findall(r"^  ([a-z]+)\b", output(tool, "--help"), re.MULTILINE):
        yield f"tensorplug {command}"
        for flag in re.findall(r"--[a-z][a-z-]*", output(tool, command, "--help")):
            yield f"tensorplug {command} {flag}"


def parameters(function):
    """Without annotations. Empty where a native function does not tell."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return ""
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return re.sub(r"<[^>]*>", "...", str(inspect.Signature(bare)))


def is_ours(scope, name):
    """Leaves out what Python gives a class, which differs between its versions."""
    if not inspect.isclass(scope):
        return not name.startswith("_") or name == "__array_namespace_info__"
    if name in dir(Exception) or name.endswith("_buffer__"):
        return name == "__init__" and not isinstance(scope.__init__, WrapperDescriptorType)
    return not name.startswith("_") or (name.endswith("__") and callable(getattr(scope, name)))


def python_names(scope, path):
    for name in dir(scope):
        if not is_ours(scope, name):
            continue
        member = getattr(scope, name)
        bare = inspect.isclass(member) or isinstance(member, WrapperDescriptorType)
        yield f"{path}.{name}{'' if bare else parameters(member)}"
        if inspect.ismodule(member) or inspect.isclass(member):
            assert getattr(member, "__module__", member.__name__).startswith("tensorplug"), name
            yield from python_names(member, f"{path}.{name}")


def python_package():
    import tensorplug as tp

    yield from python_names(tp, "tp")
    # Classes that users meet but do not name.
    for path, sample in {
        "tp.jit()": tp.jit(abs),
        "tp.finfo()": tp.finfo(tp.float32),
        "tp.iinfo()": tp.iinfo(tp.int8),
    }.items():
        yield from python_names(sample, path)


def front_end_names(name):
    module = importlib.import_module(f"tensorplug.{name}")
    for each in module.__all__:
        member, path = getattr(module, each), f"tp.{name}.{each}"
        if not inspect.isclass(member):
            yield path + parameters(member)
            continue
        yield path
        for field, value in vars(member).items():
            if not field.startswith("_") or field == "__init__":
                yield f"{path}.{field}{parameters(value) if inspect.isfunction(value) else ''}"


def front_end(name):
    """In a process of its own, since importing a front end changes its library."""
    return output(sys.executable, __file__, name).splitlines()


if __name__ == "__main__":
    print(*front_end_names(sys.argv[1]), sep="\n")
