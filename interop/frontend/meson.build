# The front ends' folders of plain Python, by their places in the package.
# The build has links to them.
folders = {
  '_frontend': '.',
  'onnx': '../onnx',
  'torch/_aten': '../torch/aten',
  'torch/_compile': '../torch/compile',
  'torch/_eager': '../torch/eager',
  'torch/_patches': '../torch/patches',
}
foreach place, folder : folders
  run_command('ln', '-sfn', meson.current_source_dir() / folder, built_package / place, check: true)
  install_subdir(
    folder,
    install_dir: package_dir / place,
    install_tag: 'python-runtime',
    exclude_directories: ['__pycache__', '_ops/__pycache__'],
    exclude_files: 'meson.build',
    strip_directory: true,
  )
endforeach
