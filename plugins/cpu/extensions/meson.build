cpu_sources += files('extensions.cc')
