executable('list_tables', 'list_tables.c', dependencies: [tensorplug_dep, dependency('dl')])

# What was written for a release must also compile with today's headers. test_abi.py builds the same
# files with the frozen ones, and runs both.
foreach kind, source : {
  'flat': 'v1.1/flat.c',
  'masked': 'v1.0/masked.c',
  'single': 'v1.0/single.cc',
  'whole': 'v1.1/whole.cc',
  # test_abi.py builds this with the headers of 1.0. Here it comes under the warnings and the linter.
  'watchful': 'watchful.c',
}
  shared_module('tensorplug_' + kind, source, dependencies: api_dep, name_prefix: '')
endforeach
foreach source : ['v1.0/program.c', 'v1.0/program.cc', 'v1.1/program.c']
  executable(source.underscorify(), source, dependencies: tensorplug_dep)
endforeach
