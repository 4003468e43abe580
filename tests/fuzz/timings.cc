// Fuzzes a profile with the timings that a device reports, and with the names
// that a front end gives to its fallbacks.

#include <string>

#include "tests/fuzz/arguments.h"
#include "tests/hardening/fault_injection.h"

namespace tp::fuzz {
namespace {

Choices* current;

std::string AnyText(Choices& in) {
  std::string text = "matmul, \"add\"\\\n\xc3\xa9";
  in.Garble(text);
  return text;
}

// A device with no elements to copy, which reports on each copy.
TpError* CopyToDevice(void* /*state*/, const TpContext* context,
                      const void* /*host*/, TpTensor* /*result*/) {
  Choices& in = *current;
  Arguments any(in);
  for (size_t n = in.Below(5); n-- > 0;) {
    const std::string ops = AnyText(in);
    const TpTiming timing = {
        .struct_size = in.OneIn(16) ? in.Below(8) * 8 : sizeof timing,
        .call = context->profiled + (in.OneIn(8) ? in.Int() : 0),
        .ops = in.OneIn(2) ? ops.c_str() : nullptr,
        .dtype = any.Dtype(),
        .shape = any.Shape(),
        .start = in.Int(),
        .duration = in.OneIn(2) ? in.Large() : in.Int()};
    api->profile_add(in.OneIn(64) ? nullptr : &timing);
  }
  return nullptr;
}

const Device& Reporter() {
  static constexpr TpHooks kHooks = {
      .struct_size = sizeof kHooks,
      .copy_to_device = CopyToDevice,
      .copy_from_device = [](void*, const TpContext*, const TpTensor*,
                             void*) -> TpError* { return nullptr; },
      .deallocate = [](void*, void*) {}};
  static constexpr TpPlugin kPlugin = {.struct_size = sizeof kPlugin,
                                       .abi_version = TP_ABI_VERSION,
                                       .kind = "reporter",
                                       .hooks = &kHooks};
  static const Device device = [] {
    Check(api->plugin_add(&kPlugin, nullptr));
    return Device("reporter");
  }();
  return device;
}

}  // namespace

void Fuzz(Choices& in) {
  current = &in;
  hardening::CapAllocations(SIZE_MAX);  // A profile's table is large.
  Check(in.OneIn(2) ? api->profile_start() : api->profile_start_table());
  for (size_t n = 1 + in.Below(4); n-- > 0;) {
    const auto copy = [](void*) {
      return Guard([] { Tensor::FromVector<float>({}, {0}, Reporter()); });
    };
    if (in.OneIn(2)) {
      Check(copy(nullptr));
      continue;
    }
    const std::string op = AnyText(in);
    const std::string inputs = AnyText(in);
    Check(api->profile_fallback(op.c_str(), Reporter().get(),
                                in.OneIn(4) ? nullptr : inputs.c_str(), copy,
                                nullptr));
  }
  std::string table;
  Check(api->profile_table(SinkTo(table)));
  Require(!table.empty(), "a profile has a table");
  std::string trace;
  Check(api->profile_stop(SinkTo(trace)));
  Require(trace.find(R"("dur":-)") == std::string::npos,
          "no span of a trace has a negative length");
}

}  // namespace tp::fuzz
