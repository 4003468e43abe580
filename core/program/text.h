// Programs as text for people.

#pragma once

#include "core/program/partition.h"
#include "core/record/recorder.h"

namespace tensorplug {

// The program as people read it. `stages` is its graph's partition, or empty.
std::string Show(const Context& context, const Program& program,
                 std::span<const Stage> stages, TpFormat format);

}  // namespace tensorplug
