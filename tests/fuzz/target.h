// What the fuzz targets share. Each defines Fuzz, and is driven by libFuzzer or
// by seeded.cc. A finding is a sanitizer's report, a hang, a broken promise, or
// an error that blames anything but the input.

#ifndef TENSORPLUG_TESTS_FUZZ_TARGET_H_
#define TENSORPLUG_TESTS_FUZZ_TARGET_H_

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>

#include "tensorplug/runtime.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace tp::fuzz {

// The input, read as a series of choices. Once it is used up each is the first
// and plainest, so that any input makes sense.
class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  uint8_t Byte() {
    if (rest_.empty()) return 0;
    const uint8_t byte = rest_.front();
    rest_ = rest_.subspan(1);
    return byte;
  }

  // Less than `count`, which is from 1 to 65536.
  size_t Below(size_t count) {
    const size_t low = Byte();
    return (count > 256 ? low | Byte() << 8 : low) % count;
  }

  bool OneIn(size_t odds) { return Below(odds) == odds - 1; }

  template <typename List>
  const auto& From(const List& list) {
    return list[Below(std::size(list))];
  }

  // Mostly small, or else Large and of either sign.
  int64_t Int();
  // At the edge of some range.
  int64_t Large();
  // Now and then replaces, drops or repeats a part of the text.
  void Garble(std::string& text);

 private:
  std::span<const uint8_t> rest_;
};

void Fuzz(Choices& in);

// Whether a call worked. Frees its error.
bool Worked(TpError* error);

// Aborts unless it holds.
void Require(bool holds, const char* what);

}  // namespace tp::fuzz

#endif  // TENSORPLUG_TESTS_FUZZ_TARGET_H_
