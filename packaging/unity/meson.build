# Compiles each of `unity_recipes` into the static library `unity[NAME]`.
#
# Most of a small file's time to compile goes into its headers and their templates. So neighbouring
# files are compiled together, as one unit, which takes a third as long. Their private names must
# therefore differ. Meson's own unity builds cannot keep a folder together.

fs = import('fs')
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
    includes = []
    foreach source : sources
      includes += '#include "@0@"'.format(fs.parent(source) / fs.name(source))
    endforeach
    units += configure_file(
      input: 'unit.cc.in',
      output: '@0@-@1@.cc'.format(name, units.length()),
      configuration: {'includes': '\n'.join(includes)},
    )
  endforeach
  unity += {name: static_library(name, units, kwargs: settings)}

  # Never built. It gives each file a command in compile_commands.json, for editors and clang-tidy.
  static_library(name + '-by-file', recipe['sources'], kwargs: settings, build_by_default: false)
endforeach
