// The command line of `tensorplug check`.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_OPTIONS_H_
#define TENSORPLUG_TESTS_CONFORMANCE_OPTIONS_H_

#include <span>
#include <string>

#include "tests/conformance/tested_device.h"

namespace tp::conformance {

inline constexpr const char* kUsage =
    R"(usage: tensorplug check [OPTIONS] PLUGIN.so | SPEC | PLUGIN.so SPEC

Tests a device against the rules of the plugin ABI, and every op that it runs
against the CPU. Exits with 0 only if it conforms.

  --only PATTERNS    run the cases that match, such as 'op.add/*:copy.*';
                     patterns after a '-' are left out
  --shapes CALL      check the ops that --only names on this call alone, such
                     as '[8, 2048] [2048, 4]' or '[3, 5] axis=1'
  --seed N           draw other shapes and values (0)
  --thorough         add the slow cases, such as tensors above 4 GiB
  --list             name the cases instead of running them
  --junit FILE       also write the results as JUnit XML
  --timeout SECONDS  how long one step may take before it is a hang (30)
  --max-failures N   stop after so many failed cases (100)
)";

struct Options {
  Target target;
  std::string only = "*";
  std::string junit;
  double timeout = 30;
  int max_failures = 100;
  bool list = false;
  bool help = false;
};

// Throws std::invalid_argument.
Options ParseOptions(std::span<char*> words);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_OPTIONS_H_
