// Usage: TARGET COUNT [FIRST]
//
// Drives a target where there is no libFuzzer, with the random inputs of COUNT
// seeds. They are the same on every machine.

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "tests/fuzz/target.h"

int main(int argc, char** argv) {
  const size_t count = argc > 1 ? std::strtoul(argv[1], nullptr, 10) : 0;
  const size_t first = argc > 2 ? std::strtoul(argv[2], nullptr, 10) : 0;
  for (size_t seed = first; seed < first + count; ++seed) {
    if (seed % 100 == 0) std::fprintf(stderr, "from seed %zu\n", seed);
    std::mt19937 random(seed);
    std::vector<uint8_t> input(random() % 512);
    for (uint8_t& byte : input) byte = random();
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  return count > 0 ? 0 : 2;
}
