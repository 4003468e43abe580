core_sources += files('forward.cc', 'ledger.cc', 'movement.cc', 'pullback.cc',
                      'reverse.cc', )
