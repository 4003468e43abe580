// Programs as people read them.

#ifndef TENSORPLUG_CORE_PROGRAM_TEXT_H_
#define TENSORPLUG_CORE_PROGRAM_TEXT_H_

#include <span>
#include <string>

#include "core/program/passes.h"

namespace tensorplug {

// `stages` is the graph's partition, or empty.
std::string Show(const Context& context, const Graph& graph,
                 std::span<const Stage> stages, TpFormat format);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_PROGRAM_TEXT_H_
