# Compiles each of `unity_recipes` into the static library `unity[NAME]`.
#
# Most of a small file's time to compile goes into its headers and their templates. So the files
# of a folder are compiled together, a few at a time, which takes a third as long.

files_per_unit = 12

fs = import('fs')
# The script is not executable, so Meson runs it with its own Python.
write_unit = find_program('write_unit.py')
unity = {}
foreach name, recipe : unity_recipes
  settings = {
    'cpp_args': recipe.get('cpp_args', []),
    'dependencies': recipe['dependencies'],
    'gnu_symbol_visibility': 'inlineshidden',
    'implicit_include_directories': false,
    'include_directories': include_directories('../..'),
    'pic': true,
  }

  counts = {}
  groups = {}
  foreach source : recipe['sources']
    folder = fs.parent(source).underscorify()
    count = counts.get(folder, 0)
    counts += {folder: count + 1}
    group = '@0@_@1@.cc'.format(folder, count / files_per_unit)
    groups += {group: groups.get(group, []) + [source]}
  endforeach

  units = []
  foreach group, sources : groups
    units += custom_target(
      input: sources,
      output: name + '-' + group,
      command: [write_unit, '@OUTPUT@', meson.project_source_root(), '@INPUT@'],
    )
  endforeach
  unity += {name: static_library(name, units, kwargs: settings)}

  # Never built. It gives each file a command in compile_commands.json, for editors and clang-tidy.
  static_library(name + '-by-file', recipe['sources'], kwargs: settings, build_by_default: false)
endforeach
