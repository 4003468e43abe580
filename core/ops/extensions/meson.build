core_sources += files('contraction.cc', 'fft.cc', 'linalg.cc', 'linalg_derivatives.cc')
