#include "plugins/cpu/compile/executable.h"

#include <cstdint>
#include <new>

#include "plugins/cpu/compile/addends.h"
#include "plugins/cpu/compile/text.h"

namespace tp::cpu {
namespace {

// Rethrows the current exception with `origin` before its message.
[[noreturn]] void RethrowWithOrigin(const char* origin, bool lost = false) {
  const auto with_origin = [&](TpCode code, const char* message) {
    return Error(lost ? TP_DATA_LOSS : code,
                 std::string(origin) + ": " + message);
  };
  try {
    throw;
  } catch (const Error& error) {
    throw with_origin(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    throw with_origin(TP_RESOURCE_EXHAUSTED, "out of host memory");
  }
}

// Whether a result can be given the payload of the argument that it replaces.
bool IsReusable(const TpTensor& argument) {
  const auto* block = static_cast<const Block*>(argument.payload);
  return block != nullptr && block->imported == nullptr && argument.offset == 0;
}

}  // namespace

Executable::Executable(const Launch& launch, WeightCache& cache,
                       const TpProgram& program)
    : plan_(AbsorbAddends(Lower(launch.loops, program))),
      weights_(cache.Pack(launch, plan_)),
      result_origins_(program.num_results) {
  int64_t largest = 0;
  steps_.reserve(plan_.steps.size());
  for (const Group& group : plan_.steps) {
    steps_.push_back(
        MakeStep(launch.loops, plan_, group, weights_[steps_.size()]));
    for (const Group::Write& write : group.writes) {
      const Buffer& buffer = plan_.graph.buffers[write.buffer];
      const char* origin = plan_.graph.nodes[write.node].source->origin;
      if (buffer.home == Buffer::kResult) {
        result_origins_[buffer.index] = origin;
      } else if (buffer.bytes() > largest) {
        largest = buffer.bytes();
        arena_origin_ = origin;
      }
    }
  }
}

void Executable::Run(const Launch& launch, const TpCall& call) const {
  const int32_t* replaces = plan_.graph.program.replaces;
  const int64_t frame_bytes =
      (kArgumentBase + call.num_inputs + call.num_results) * sizeof(void*);
  // The allocator keeps the block for the next run, of any program.
  auto arena = [&] {
    try {
      return SmallScratch<4096>(launch.allocator,
                                plan_.arena_bytes + frame_bytes);
    } catch (...) {
      RethrowWithOrigin(arena_origin_);
    }
  }();
  auto* frame = reinterpret_cast<std::byte**>(arena.data() + plan_.arena_bytes);
  frame[kArenaBase] = arena.data();
  frame[kLiteralBase] = reinterpret_cast<std::byte*>(
      const_cast<Literal*>(plan_.graph.literals.data()));
  for (size_t i = 0; i < call.num_inputs; ++i) {
    frame[kArgumentBase + i] = DataOf(*call.inputs[i]);
  }
  BindResults(launch, call, frame + kArgumentBase);

  for (size_t i = 0; i < steps_.size(); ++i) {
    try {
      steps_[i](launch, frame);
    } catch (...) {
      RethrowWithOrigin(plan_.OriginOf(plan_.steps[i]),
                        i >= plan_.first_overwrite);
    }
  }
  for (size_t i = 0; i < call.num_results; ++i) {
    if (replaces[i] != TP_NO_VALUE && IsReusable(*call.inputs[replaces[i]])) {
      call.results[i]->payload = call.inputs[replaces[i]]->payload;
    }
  }
}

// `frame` starts at the arguments.
void Executable::BindResults(const Launch& launch, const TpCall& call,
                             std::byte** frame) const {
  for (size_t i = 0; i < call.num_results; ++i) {
    const int32_t replaced = plan_.graph.program.replaces[i];
    std::byte*& result = frame[call.num_inputs + i];
    if (replaced != TP_NO_VALUE && IsReusable(*call.inputs[replaced])) {
      result = frame[replaced];
      continue;
    }
    try {
      result = launch.Allocate(*call.results[i]);
    } catch (...) {
      RethrowWithOrigin(result_origins_[i]);
    }
  }
}

std::string Executable::Text() const { return Describe(plan_, weights_); }

}  // namespace tp::cpu
