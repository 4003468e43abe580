// The C functions of profiles.

#include <string>

#include "core/abi/guard.h"
#include "core/base/growable.h"
#include "core/device/registry.h"
#include "core/profile/measure.h"

namespace tensorplug {
namespace {

template <StatusOr<std::string> (*Text)()>
Status WriteProfile(TpSink sink) {
  CollectTimings();
  TP_ASSIGN_OR_RETURN(const std::string text, Text());
  if (sink.write != nullptr) sink.write(sink.state, text.c_str());
  return OkStatus();
}

Status ProfileAdd(const TpTiming* given) {
  TpTiming timing = KnownFields(given);
  if (timing.shape.data == nullptr) timing.shape.size = 0;
  if (DtypeName(timing.dtype) == nullptr) timing.dtype = {};
  AddTiming(timing);
  return OkStatus();
}

Status ProfileFallback(const char* op, TpDevice* device, const char* inputs,
                       TpError* (*body)(void*), void* argument) {
  TP_REQUIRE(op);
  TP_REQUIRE(body);
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  return Measure(
      Context(static_cast<const TpContext*>(nullptr)),
      [&] { return Activity{RanAs::kLibrary, op, home, {}, {}, inputs}; },
      [&](const Context&) { return ToStatus(body(argument)); });
}

}  // namespace

void AddProfileFunctions(TpRuntime& table) {
  table.profile_start = [] { return Guarded<StartProfile>(true); };
  table.profile_start_table = [] { return Guarded<StartProfile>(false); };
  table.profile_stop = Guarded<WriteProfile<StopProfile>>;
  table.profile_table = Guarded<WriteProfile<ProfileReport>>;
  table.profile_add = [](const TpTiming* timing) {
    FreeError(Guarded<ProfileAdd>(timing));
  };
  table.profile_fallback = Guarded<ProfileFallback>;
}

}  // namespace tensorplug
