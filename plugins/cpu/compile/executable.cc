#include "plugins/cpu/compile/executable.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <new>

#include "plugins/cpu/compile/addends.h"
#include "plugins/cpu/compile/duplicates.h"
#include "plugins/cpu/compile/lowering.h"
#include "plugins/cpu/compile/text.h"
#include "plugins/cpu/compile/writes.h"
#include "plugins/cpu/kernels/copy.h"

namespace tp::cpu {
namespace {

// A run reads the clock after every kElementsPerPoll elements of work. It asks
// whether it is interrupted at most once in kTimePerPoll, since the answer may
// have to wait for Python.
constexpr int64_t kElementsPerPoll = int64_t{1} << 16;
constexpr std::chrono::milliseconds kTimePerPoll{50};

// Rethrows the current exception with `origin` before its message.
[[noreturn]] void RethrowWithOrigin(const char* origin) {
  const auto with_origin = [&](TpCode code, const char* message) {
    return Error(code, std::string(origin) + ": " + message);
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

Executable::Executable(const Launch& launch, const TpProgram& program)
    : plan_(AbsorbAddends(MergeDuplicates(Lower(launch.loops, program)))),
      weights_(launch, plan_),
      prefetcher_(plan_),
      result_origins_(program.num_results, "program") {
  int64_t largest = 0;
  steps_.reserve(plan_.steps.size());
  for (const Group& group : plan_.steps) {
    int32_t panels = weights_.IndexOf(steps_.size());
    if (panels != kNone) {
      panels += kArgumentBase +
                static_cast<int32_t>(program.num_args + program.num_results);
    }
    steps_.push_back(MakeStep(launch.loops, plan_, group, panels));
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
  FindPolls();
  plain_ = polls_.empty() && weights_.size() == 0;
}

void Executable::FindPolls() {
  int64_t elements = 0;
  for (size_t i = 0; i < steps_.size() && i <= plan_.first_overwrite; ++i) {
    if (elements >= kElementsPerPoll) {
      polls_.push_back(i);
      elements = 0;
    }
    const Node& first = plan_.graph.nodes[plan_.steps[i].nodes[0]];
    if (plan_.graph.WritesArgument(first)) break;
    for (const auto* operands : {&first.inputs, &first.outputs}) {
      for (const Operand& x : *operands) {
        elements += std::min(x.count(), kElementsPerPoll);
      }
    }
  }
}

void Executable::Run(const Launch& launch, const TpContext* context,
                     const TpCall& call) const {
  const int32_t* replaces = plan_.graph.program.replaces;
  const size_t first_weight =
      kArgumentBase + call.num_inputs + call.num_results;
  const int64_t frame_bytes = (first_weight + weights_.size()) * sizeof(void*);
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
      const_cast<Scalar*>(plan_.graph.literals.data()));
  for (size_t i = 0; i < call.num_inputs; ++i) {
    frame[kArgumentBase + i] = DataOf(*call.inputs[i]);
  }
  BindResults(launch, call, frame + kArgumentBase);
  size_t next = 0;
  try {
    if (plain_ && (context == nullptr || context->profiled == 0)) {
      for (const Step& step : steps_) {
        step(launch, frame);
        ++next;
      }
    } else {
      const auto held = weights_.Find(launch, call, frame + first_weight);
      RunSteps(launch, context, frame, next);
    }
  } catch (...) {
    Undo(launch, frame, next);
    RethrowWithOrigin(plan_.OriginOf(plan_.steps[next]));
  }
  for (size_t i = 0; i < call.num_results; ++i) {
    if (replaces[i] != TP_NO_VALUE && IsReusable(*call.inputs[replaces[i]])) {
      call.results[i]->payload = call.inputs[replaces[i]]->payload;
    }
  }
}

void Executable::RunSteps(const Launch& launch, const TpContext* context,
                          Frame frame, size_t& next) const {
  using Clock = std::chrono::steady_clock;
  const uint64_t profiled = context != nullptr ? context->profiled : 0;
  const auto run_until = [&](size_t end) {
    for (; next < end; ++next) {
      prefetcher_.Fetch(next + 1);
      if (profiled == 0) [[likely]] {
        steps_[next](launch, frame);
      } else {
        RunTimed(launch, frame, next, profiled);
      }
    }
  };
  if (!polls_.empty() && context != nullptr &&
      context->interrupted != nullptr) {
    Clock::time_point asked = Clock::now();
    for (const size_t end : polls_) {
      run_until(end);
      if (Clock::now() - asked < kTimePerPoll) continue;
      if (context->interrupted()) throw Error(TP_CANCELLED, "interrupted");
      asked = Clock::now();
    }
  }
  run_until(steps_.size());
}

void Executable::RunTimed(const Launch& launch, Frame frame, size_t step,
                          uint64_t profiled) const {
  const auto now = [] {
    const auto time = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::nanoseconds(time).count();
  };
  const Group& group = plan_.steps[step];
  const Operand& result = plan_.graph.nodes[group.nodes.back()].outputs[0];
  std::array<char, 64> ops;
  NameOps(plan_, group, ops);
  TpTiming timing = {.struct_size = sizeof timing,
                     .call = profiled,
                     .ops = ops.data(),
                     .dtype = result.dtype,
                     .shape = {result.shape.data(), result.shape.size()},
                     .start = now()};
  steps_[step](launch, frame);
  timing.duration = now() - timing.start;
  api->profile_add(&timing);
}

void Executable::Undo(const Launch& launch, Frame frame, size_t done) const {
  while (done-- > 0) {
    const Node& node = plan_.graph.nodes[plan_.steps[done].nodes[0]];
    if (plan_.graph.WritesArgument(node)) UndoWrite(launch, plan_, node, frame);
  }
}

// `frame` starts at the arguments.
inline void Executable::BindResults(const Launch& launch, const TpCall& call,
                                    std::byte** frame) const {
  for (size_t i = 0; i < call.num_results; ++i) {
    const int32_t replaced = plan_.graph.program.replaces[i];
    std::byte*& result = frame[call.num_inputs + i];
    if (replaced != TP_NO_VALUE && IsReusable(*call.inputs[replaced])) {
      DropDerived(call.inputs[replaced]->payload);
      result = frame[replaced];
      continue;
    }
    try {
      result = launch.Allocate(*call.results[i]);
    } catch (...) {
      RethrowWithOrigin(result_origins_[i]);
    }
    // The steps assume that a result has the memory of the argument that it
    // replaces. That memory could not be reused, so they work on a copy.
    if (replaced != TP_NO_VALUE && result != nullptr) {
      Copy(launch, View(*call.inputs[replaced]), result);
      frame[replaced] = result;
    }
  }
}

std::string Executable::Text() const { return Describe(plan_, weights_); }

}  // namespace tp::cpu
