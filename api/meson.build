# Debian's dlpack.h predates versioned tensors, so each candidate is checked.
dlpack_candidates = [get_option('dlpack_include')]
if get_option('dlpack_include') == ''
  dlpack_candidates = []
  if python.found()
    found = run_command(python, files('find_dlpack.py'), check: true)
    dlpack_candidates += found.stdout().split('\n')
  endif
  dlpack_candidates += ['/usr/local/include', '/usr/include']
endif

dlpack_dir = ''
foreach candidate : dlpack_candidates
  header = candidate / 'dlpack/dlpack.h'
  if candidate != '' and import('fs').is_file(header)
    if cc.has_type('DLPackExchangeAPIHeader', prefix: '#include "@0@"'.format(header))
      dlpack_dir = candidate
      break
    endif
  endif
endforeach
if dlpack_dir == ''
  error(
    'dlpack/dlpack.h 1.3 or newer was not found. Run `pip install apache-tvm-ffi`,',
    'activate an environment with the conda-forge package `dlpack`,',
    'or pass -Ddlpack_include=DIR.',
  )
endif

# Copying the headers together gives the build the include folder of an install.
subdir('tensorplug')
subdir('dlpack')

api_dep = declare_dependency(
  include_directories: include_directories('.'),
  compile_args: ['-isystem', meson.current_build_dir()],
)
