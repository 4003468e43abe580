subdir('fixtures')
subdir('core')
subdir('dlpack')
subdir('examples')
