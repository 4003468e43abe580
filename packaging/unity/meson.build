# Compiles each of `unity_recipes` into the static library `unity[NAME]`.
#
# Most of a small file's time to compile goes into its headers and their templates. So neighbouring
# files are compiled together, as one unit, which takes a third as long.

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

  folders = {}
  foreach source : recipe['sources']
    folder = fs.parent(source)
    folders += {folder: folders.get(folder, []) + [source]}
  endforeach

  # Small folders share a unit. A folder is split only if it is too large for one.
  files_per_unit = recipe.get('files_per_unit', 16)
  groups = []
  group = []
  foreach _, sources : folders
    needed = sources.length()
    foreach source : sources
      if group.length() > 0 and group.length() + needed > files_per_unit
        groups += [group]
        group = []
      endif
      group += source
      needed = 1
    endforeach
  endforeach

  units = []
  foreach sources : groups + [group]
    units += custom_target(
      input: sources,
      output: '@0@-@1@.cc'.format(name, units.length()),
      command: [write_unit, '@OUTPUT@', meson.project_source_root(), '@INPUT@'],
    )
  endforeach
  unity += {name: static_library(name, units, kwargs: settings)}

  # Never built. It gives each file a command in compile_commands.json, for editors and clang-tidy.
  static_library(name + '-by-file', recipe['sources'], kwargs: settings, build_by_default: false)
endforeach
