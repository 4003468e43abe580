binding_sources += files('bridge.cc', 'hooks.cc', 'plugins.cc')
