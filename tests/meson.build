subdir('fixtures')
subdir('dlpack')
subdir('examples')
