#include "plugins/tpu/kinds/topology.h"

#include <fmt/format.h>

#include <cstdlib>
#include <memory>
#include <string>

#include "plugins/tpu/client/compiler.h"
#include "plugins/tpu/client/options.h"
#include "plugins/tpu/kinds/libtpu.h"
#include "plugins/tpu/lowering/lower.h"
#include "tensorplug/plugin.hpp"

namespace tp::tpu {
namespace {

// A tensor with elements must have a payload, and no two may share one.
void Fill(TpTensor* slot) { slot->payload = new char; }

struct Listing {
  void Run(const TpContext*, const TpCall* call) const {
    for (size_t i = 0; i < call->num_results; ++i) Fill(call->results[i]);
  }
  void Text(const TpContext*, TpSink sink) const {
    sink.write(sink.state, text.c_str());
  }

  std::string text;
};

class TopologyDevice {
 public:
  TopologyDevice(TpDevice& device, const std::string& name,
                 const char* precision)
      : target_("tpu", precision) {
    // Otherwise libtpu asks a cloud's metadata server what machine this is.
    setenv("TPU_SKIP_MDS_QUERY", "1", 1);
    const Library& library = LoadLibtpu();
    topology_ = library.Own(
        library.Call(pjrt::TopologyDescription_Create{name.data(), name.size()})
            .topology);
    const auto platform =
        library.Call(pjrt::TopologyDescription_PlatformName{topology_.get()});
    CheckPlatform(library,
                  {platform.platform_name, platform.platform_name_size}, "tpu");
    const auto chips = library.Call(
        pjrt::TopologyDescription_GetDeviceDescriptions{topology_.get()});
    CheckOrdinal(device.ordinal, chips.num_descriptions, name);
    kind_ = library.KindOf(chips.descriptions[device.ordinal]);
    device.dtypes = target_.dtypes.data();
    device.num_dtypes = target_.dtypes.size();
  }

  void CopyToDevice(const TpContext*, const void*, TpTensor* result) {
    Fill(result);
  }
  void CopyFromDevice(const TpContext*, const TpTensor*, void*) {
    throw Error(TP_FAILED_PRECONDITION,
                "a topology only compiles, so its tensors have no values");
  }
  void Deallocate(void* payload) { delete static_cast<char*>(payload); }
  void Summarize(const TpContext*, const TpTensor*, TpSink sink) {
    sink.write(sink.state, fmt::format("<no values; {}>", kind_).c_str());
  }
  void Supports(const TpCall* call) { CheckLowers(*call, target_); }
  void Compile(const TpContext*, const TpProgram* program,
               TpExecutable* result) {
    const Module module = Lower(*program, target_);
    auto listing = std::make_unique<Listing>();
    listing->text =
        fmt::format("// compiled for {}\n{}{}", kind_,
                    MemoryComment(CompileAhead(topology_, module.code)),
                    module.Annotated());
    Install(std::move(listing), result);
  }

 private:
  const Target target_;
  Owned<pjrt::TopologyDescription> topology_;
  std::string kind_;
};

}  // namespace

void OpenTopology(TpDevice& device, const char* name, const char* precision) {
  static constexpr TpHooks kHooks = HooksOf<TopologyDevice>();
  const std::string topology = Normalized(name);
  // An empty name would mean this machine's own.
  if (topology.empty()) {
    throw Error(TP_INVALID_ARGUMENT, "topology must be a name, as \"v5e:2x2\"");
  }
  device.state = new TopologyDevice(device, topology, precision);
  device.hooks = &kHooks;
}

}  // namespace tp::tpu
