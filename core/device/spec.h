// Device specs:
//
//   spec     = kind [ "(" [ argument { "," argument } ] ")" ] [ ":" ordinal ]
//   argument = spec | name "=" ( word | quoted string )

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace tensorplug {

inline constexpr size_t kMaxSpecLength = 65536;
inline constexpr int kMaxSpecDepth = 16;

struct Spec {
  std::string kind;
  std::vector<Spec> components;
  std::map<std::string, std::string> options;
  int32_t ordinal = 0;
};

StatusOr<Spec> ParseSpec(std::string_view text);

// The one spelling of a spec, which parses back to it: lower-case names,
// components before sorted options, and every ordinal.
std::string CanonicalName(const Spec& spec);

}  // namespace tensorplug
