// The one protobuf that PJRT asks for, which is too small to link protobuf for.

#ifndef TENSORPLUG_PLUGINS_TPU_COMPILE_OPTIONS_H_
#define TENSORPLUG_PLUGINS_TPU_COMPILE_OPTIONS_H_

#include <span>
#include <string>
#include <string_view>

namespace tp::tpu {

// A serialised xla.CompileOptionsProto: for a replica on each of `chips`, or
// else to run on any one chip.
std::string CompileOptions(std::string_view platform,
                           std::span<const int> chips = {});

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_COMPILE_OPTIONS_H_
