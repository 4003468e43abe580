// The one protobuf that PJRT asks for, which is too small to link protobuf for.

#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tp::tpu {

// The two parts of a serialised xla.CompileOptionsProto, which may be joined.

// Places a replica on each of `chips`. With no chips, the executable runs on
// any one chip.
std::string Placement(std::span<const int> chips = {});

// The flags of the compiler in the file `library`.
std::string CompilerFlags(std::string_view platform,
                          const std::string& library);

}  // namespace tp::tpu
