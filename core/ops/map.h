// How to declare an op that broadcasts its inputs and works on each element
// alone.

#pragma once

#include <string_view>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {

// For functions that no hardware rounds correctly.
inline constexpr int32_t kApproximate = 8;

// The samples follow from the signature, which names x or else x1 and x2.
constexpr OpDef Map(const char* signature, const char* doc, OpDef def) {
  def.signature = signature;
  def.doc = doc;
  def.samples =
      std::string_view(signature).ends_with("x2, /)")
          ? "[] []; [0] [0]; [7] [7]; [5, 13] [5, 13]; [3, 5] []; [] [4]; "
            "[4, 9] [9]; [3, 1, 5] [4, 1]; [2, 0] [1]; "
            "[2, 1, 3, 1, 2] [3, 1, 2, 1]; [65535] [65535]; [65536] [65536]; "
            "[65537] [65537]; [65537] []; [1] [65537]; [32769, 2] [2]"
          : "[]; [0]; [7]; [3, 0, 2]; [5, 13]; [2, 3, 5]; [65535]; [65536]; "
            "[65537]";
  return def;
}

}  // namespace tensorplug
