# A build with this flag, which only Clang has, drives the targets with libFuzzer.
guided = '-fsanitize=fuzzer-no-link' in get_option('cpp_args')

fuzz_support = static_library(
  'fuzz_support',
  ['arguments.cc', 'target.cc', guided ? [] : 'seeded.cc'],
  cpp_args: '-DCOPYONLY_PLUGIN="@0@"'.format(fixtures['copyonly'].full_path()),
  dependencies: api_dep,
  include_directories: test_includes,
  override_options: guided ? [] : ['optimization=0'],
)

# The code under test that no library exports.
announcement = files(
  '../../plugins/parallel/composite/fingerprints.cc',
  '../../plugins/parallel/mpi/announcement.cc',
)
other_sources = {
  'announcement': announcement,
  'cgroup': files('../../support/cpus.cc', '../../support/ranks.cc'),
  'client_options': files('../../plugins/tpu/client/options.cc'),
}
foreach name, seeds : {
  'announcement': 2000,
  'calls': 4000,
  'cgroup': 500,
  'client_options': 2000,
  'piece': 4000,
  'queries': 4000,
  'shapes': 4000,
  'signature': 2000,
  'spec': 1000,
  'timings': 500,
}
  fuzzer = executable(
    'fuzz_' + name,
    [name + '.cc', other_sources.get(name, [])],
    dependencies: [fault_injection_dep, pjrt_deps],
    export_dynamic: true,
    link_args: guided ? '-fsanitize=fuzzer' : [],
    link_whole: fuzz_support,
    override_options: guided ? [] : ['optimization=0'],
  )
  test(
    'fuzz-' + name,
    fuzzer,
    args: guided ? ['-max_len=512', '-len_control=0', '-timeout=120'] : seeds.to_string(),
    depends: [tested_plugins, wrapper_plugins, fixtures['copyonly']],
    suite: 'fuzz',
    timeout: 120,
  )
endforeach

if not guided
  test(
    'fuzz-findings',
    executable(
      'findings_test',
      ['findings_test.cc', announcement],
      dependencies: harness_dep,
      override_options: ['optimization=0'],
    ),
    depends: [tested_plugins, wrapper_plugins],
    protocol: 'gtest',
    suite: 'fuzz',
  )
endif
