executable('list_tables', 'list_tables.c', dependencies: [tensorplug_dep, dependency('dl')])

# What was written for 1.0 must also compile with today's headers. test_abi.py builds the same files
# with the frozen ones, and runs both.
foreach kind, source : {'masked': 'v1.0/masked.c', 'single': 'v1.0/single.cc'}
  shared_module('tensorplug_' + kind, source, dependencies: api_dep, name_prefix: '')
endforeach
# test_abi.py builds this with the frozen headers. Here it comes under the warnings and the linter.
shared_module('tensorplug_watchful', 'watchful.c', dependencies: api_dep, name_prefix: '')
foreach language : ['c', 'cc']
  executable('program_' + language, 'v1.0/program.' + language, dependencies: tensorplug_dep)
endforeach
