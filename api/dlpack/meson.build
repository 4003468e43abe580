configure_file(
  input: dlpack_dir / 'dlpack/dlpack.h',
  output: 'dlpack.h',
  copy: true,
  install_dir: includedir / 'dlpack',
)
