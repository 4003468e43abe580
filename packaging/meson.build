# What a build needs, and where an installation puts things.

# Everything that is missing is named at once, each with its Debian package.
missing = {}
if add_languages('c', 'cpp', native: false, required: false)
  cc = meson.get_compiler('c')
  cpp = meson.get_compiler('cpp')
  # Debian has this header only as a part of Gemmi.
  if not (
    cpp.has_header('pocketfft_hdronly.h') or
    cpp.has_header('gemmi/third_party/pocketfft_hdronly.h')
  )
    missing += {'gemmi-dev': 'pocketfft_hdronly.h'}
  endif
else
  missing += {'g++': 'a C++20 compiler'}
endif

libraries = [
  ['Abseil', 'absl_statusor', '20220623', 'libabsl-dev'],
  ['fmt', 'fmt', '9', 'libfmt-dev'],
  ['GoogleTest', 'gtest', '1.12', 'libgtest-dev'],
  ['Highway', 'libhwy', '1.0.3', 'libhwy-dev'],
  ['LAPACKE', 'lapacke', '0', 'liblapacke-dev'],
  ['OpenBLAS', 'openblas', '0', 'libopenblas-dev'],
]
if get_option('tests')
  libraries += [['GoogleMock', 'gmock', '1.12', 'libgmock-dev']]
endif
if not find_program('pkg-config', 'pkgconf', required: false).found()
  missing += {'pkg-config': 'pkg-config'}
elif not missing.has_key('g++')
  foreach library : libraries
    version = '>=' + library[2]
    if not dependency(library[1], method: 'pkg-config', version: version, required: false).found()
      missing += {library[3]: library[2] == '0' ? library[0] : library[0] + ' ' + version}
    endif
  endforeach
endif

if get_option('python').enabled() and not missing.has_key('g++')
  headers = python.found() ? python.dependency(required: false) : dependency('', required: false)
  if not headers.found() or not cpp.has_header('Python.h', dependencies: headers)
    missing += {'python3-dev': 'the headers of Python'}
  endif
endif

if missing != {}
  names = []
  foreach _, name : missing
    names += name
  endforeach
  error(
    'The build needs @0@.'.format(', '.join(names)),
    'On Debian 12, Ubuntu 24.04 or later: sudo apt-get install', ' '.join(missing.keys()),
  )
endif

if get_option('wheel')
  # A wheel holds a whole prefix inside the Python package.
  root = python.get_install_dir() / 'tensorplug'
  bindir = root / 'bin'
  libdir = root / 'lib'
  includedir = root / 'include'
  # It cannot hold a symbolic link, so a linker script stands for -ltensorplug.
  install_data('libtensorplug.ld', rename: 'libtensorplug.so', install_dir: libdir)
else
  bindir = get_option('prefix') / get_option('bindir')
  libdir = get_option('prefix') / get_option('libdir')
  includedir = get_option('prefix') / get_option('includedir')
endif

# The parts find each other by relative paths, so that an installation can be moved.
relative_path = ['realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to']
bin_rpath = '$ORIGIN' / run_command(relative_path, bindir, libdir, check: true).stdout().strip()
lib_to_include = run_command(relative_path, libdir, includedir, check: true).stdout().strip()

# Meson's pkgconfig module would describe the outer prefix, not the one in a wheel.
configure_file(
  input: 'tensorplug.pc.in',
  output: 'tensorplug.pc',
  configuration: {'VERSION': meson.project_version(), 'LIB_TO_INCLUDE': lib_to_include},
  install_dir: libdir / 'pkgconfig',
)
