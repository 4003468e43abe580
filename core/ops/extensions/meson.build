core_sources += files('fft.cc', 'linalg.cc')
