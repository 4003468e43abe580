// Fuzzes the text that the PJRT devices take as `options=`.

#include <deque>
#include <string>
#include <vector>

#include "plugins/tpu/client/options.h"
#include "tensorplug/plugin.hpp"
#include "tests/fuzz/target.h"

namespace tp::fuzz {
namespace {

constexpr const char* kNames[] = {"memory_fraction", "visible_devices",
                                  " Allocator ", "a", ""};
constexpr const char* kValues[] = {"0.5", "True", "0, 1", "[2, 3]",
                                   "[]",  "[",    "1e99", "bfc"};

}  // namespace

void Fuzz(Choices& in) {
  std::string text;
  for (size_t n = in.Below(5); n-- > 0;) {
    text += std::string(in.From(kNames)) + "=";
    text += in.OneIn(3) ? std::to_string(in.Int()) : in.From(kValues);
    text += ",";
  }
  in.Garble(text);
  Worked(Guard([&] {
    const tpu::ClientOptions options = tpu::ParseClientOptions(text.c_str());
    std::deque<std::vector<int64_t>> lists;
    Require(tpu::NamedValues(options, lists).size() == options.size(),
            "each option has a value");
  }));
}

}  // namespace tp::fuzz
