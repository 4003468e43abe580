# tensorplug.torch. It is built without PyTorch, and works with any release that it supports.

torch_modules += python.extension_module(
  '_native',
  files(
    'native/block.cc',
    'native/guard.cc',
    'native/kernel.cc',
    'native/module.cc',
    'native/view.cc',
  ),
  dependencies: [inlined_vector, nanobind_dep, tensorplug_dep],
  gnu_symbol_visibility: 'inlineshidden',
  include_directories: include_directories('../..'),
  link_args: '-Wl,--gc-sections',
  link_with: libnanobind,
  install: true,
  install_rpath: '$ORIGIN/..' / package_to_lib,
  subdir: 'tensorplug/torch',
)

foreach file : [
  '__init__.py',
  '_attention.py',
  '_device_module.py',
  '_devices.py',
  '_errors.py',
  '_native.pyi',
  '_registration.py',
  '_requirements.py',
  '_result_dtypes.py',
  '_schemas.py',
  '_sharding.py',
  '_storage.py',
  '_windows.py',
]
  torch_modules += import('fs').copyfile(file)
  python.install_sources(file, subdir: 'tensorplug/torch')
endforeach

built_package = meson.project_build_root() / 'interop/python/tensorplug'
run_command('ln', '-sfn', meson.current_build_dir(), built_package / 'torch', check: true)

# How torch.compile finds the backend. A wheel has this entry point in its own metadata.
run_command('ln', '-sf', meson.current_source_dir() / 'entry/_torch_backend.py', built_package, check: true)
python.install_sources('entry/_torch_backend.py', subdir: 'tensorplug')
if not get_option('wheel')
  metadata = 'entry/tensorplug_torch_backend-1.dist-info'
  run_command('ln', '-sf', meson.current_source_dir() / metadata, built_package / '..', check: true)
  install_subdir(metadata, install_dir: python.get_install_dir(), install_tag: 'python-runtime')
endif
