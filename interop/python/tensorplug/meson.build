# The package is assembled in this folder of the build, from where it can be imported.
python_modules += python.extension_module(
  '_core',
  module_source,
  dependencies: [nanobind_dep, tensorplug_dep],
  gnu_symbol_visibility: 'inlineshidden',
  include_directories: include_directories('../../..'),
  link_args: '-Wl,--gc-sections',
  link_whole: unity['binding'],
  link_with: libnanobind,
  install: true,
  install_rpath: package_rpath,
  subdir: 'tensorplug',
)

foreach file : [
  '__init__.py',
  '__main__.py',
  '_adapter.py',
  '_assembly.py',
  '_causes.py',
  '_check.py',
  '_composite.py',
  '_conversion.py',
  '_core.pyi',
  '_devices.py',
  '_dtypes.py',
  '_einsum.py',
  '_entry_points.py',
  '_fft.py',
  '_frames.py',
  '_gradient_check.py',
  '_gradients.py',
  '_host_call.py',
  '_imports.py',
  '_indexing.py',
  '_jit.py',
  '_linalg.py',
  '_methods.py',
  '_nn.py',
  '_numpy.py',
  '_operands.py',
  '_ops.py',
  '_padding.py',
  '_pickling.py',
  '_plugin.py',
  '_results.py',
  '_scopes.py',
  '_sets.py',
  '_signatures.py',
  '_snapshots.py',
  '_tree.py',
  'fft.py',
  'linalg.py',
  'nn.py',
  'py.typed',
  'random.py',
]
  python_modules += import('fs').copyfile(file)
  python.install_sources(file, subdir: 'tensorplug')
endforeach

stubs = []
foreach module, stub : {
  'tensorplug': '__init__.pyi',
  'tensorplug._methods': '_methods.pyi',
  'tensorplug.nn': 'nn.pyi',
  'tensorplug.random': 'random.pyi',
}
  stubs += custom_target(
    output: stub,
    command: [python, write_stub, module, '@OUTPUT@'],
    depends: [python_modules, libtensorplug],
    install: true,
    install_dir: package_dir,
    install_tag: 'python-runtime',
  )
endforeach

# The kit again, as a library for _check.py.
check_module = shared_module(
  'tensorplug-check',
  objects: check_tool.extract_all_objects(recursive: true),
  dependencies: check_deps,
  name_prefix: '',
  install: true,
  install_dir: package_dir,
  install_rpath: package_rpath,
  install_tag: 'python-runtime',
)
python_package = python_modules + stubs + check_module
