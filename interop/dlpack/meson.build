dlpack_sources = files('check.cc', 'managed.cc')
