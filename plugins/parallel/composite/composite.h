#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COMPOSITE_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COMPOSITE_H_

#include <memory>
#include <vector>

#include "plugins/parallel/composite/collectives/collectives.h"
#include "plugins/parallel/composite/collectives/mesh.h"
#include "plugins/parallel/composite/collectives/network.h"
#include "plugins/parallel/composite/components.h"

namespace tp::parallel {

// The hooks of a composite device, which `parallel` and `mpi` both are. A
// tensor is a tuple with one part on each component. An ordinary op is applied
// to each part through the runtime's public API, so a component can be any
// device. Collectives are the only ops that combine parts.
//
// A component's failure fails the call, and leaves the device usable.
class Composite {
 public:
  static constexpr const char* kOptions[] = {"timeout", nullptr};

  // `network` reaches the components in other processes, if there are any.
  explicit Composite(TpDevice& device,
                     std::unique_ptr<Network> network = nullptr);

  void CopyToDevice(const TpContext* context, const void* host,
                    TpTensor* result);
  void CopyFromPeer(const TpContext* context, const TpTensor* source,
                    TpTensor* result);
  void CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                      void* host);
  void Deallocate(void* payload);
  void Summarize(const TpContext* context, const TpTensor* tensor, TpSink sink);
  TpKernel FindKernel(const TpOp* op, DLDataType operands, DLDataType result,
                      void** state);
  void Wait(const TpContext* context, const TpTensor* tensor) {
    components_.Wait(context, tensor);
  }
  void Pack(const TpContext* context, const TpTensor* const* parts,
            TpTensor* result);
  void Unpack(const TpContext* context, const TpTensor* tensor,
              TpTensor** parts);
  void Supports(const TpCall* call);
  void Compile(const TpContext* context, const TpProgram* program,
               TpExecutable* result);

 protected:
  double timeout() const { return components_.timeout(); }

 private:
  // Fills `result` with the same value on every component, by calling
  // `copy(context, device, part)` once for each distinct device. `copy` must
  // own what it uses if it may run under the Watchdog.
  template <typename Copy>
  void Replicate(const TpContext* context, TpTensor* result, const Copy& copy);

  Components components_;
  const Mesh mesh_;
  const std::unique_ptr<Network> network_;
  Collectives collectives_{components_, mesh_, network_.get()};
  // For each component, the first component that is the same device.
  std::vector<size_t> first_on_device_;
  std::vector<DLDataType> dtypes_;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COMPOSITE_H_
