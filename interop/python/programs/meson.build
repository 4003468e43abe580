binding_sources += files('bind.cc', 'jitted.cc', 'matcher.cc', 'program.cc', 'variable.cc')
