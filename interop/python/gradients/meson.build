binding_sources += files('bind.cc')
