// Notices lengths that grow step by step, as a language model's cache does with
// each token. Tensors with such a length are padded (lowering/padding.h), or
// else every op on them would be compiled again at each step.

#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>

#include "plugins/tpu/lowering/padding.h"
#include "support/lru_cache.h"

namespace tp::tpu {

// It is thread-safe.
class Growth {
 public:
  // Notes that `source`, an op or an upload, makes a tensor of this type, and
  // returns the axes whose length it has seen grow in such tensors.
  AxisSet Note(std::string_view source, DLDataType dtype, Ints shape);

 private:
  // The lengths that an axis has had, in tensors that agree in everything else.
  struct History {
    bool Note(int64_t length);

    std::array<int64_t, 8> recent{};  // Distinct, and the newest first.
    int64_t reached = 0;              // The most that it was padded to.
  };

  std::mutex mutex_;
  support::LruCache<std::unique_ptr<History>> histories_{4096};
};

}  // namespace tp::tpu
