binding_sources += files('bind.cc', 'jitted.cc', 'program.cc', 'variable.cc')
