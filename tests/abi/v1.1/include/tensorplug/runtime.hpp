// The C++ layer for programs: connects to libtensorplug and adds operators.
//
//   tp::Tensor x = tp::Tensor::FromVector<float>({1, 2, 3}, {3});
//   tp::Tensor y = tp::Op("sum")({x * 2});

#ifndef TENSORPLUG_RUNTIME_HPP_
#define TENSORPLUG_RUNTIME_HPP_

#include <string>
#include <vector>

#include "tensorplug/handles.hpp"

namespace tp {
namespace internal {

[[gnu::visibility("hidden")]] inline const bool connected = [] {
  api = tp_runtime(TP_ABI_VERSION);
  if (api == nullptr) {
    throw Error(TP_FAILED_PRECONDITION,
                "libtensorplug is older than the headers of this program");
  }
  return true;
}();

}  // namespace internal

// Returns the plugin's kind.
inline std::string LoadPlugin(const std::string& path) {
  const char* kind = nullptr;
  Check(api->plugin_load(path.c_str(), &kind));
  return kind;
}

inline Tensor operator+(const Tensor& a, const Tensor& b) {
  static const Op op("add");
  return op({a, b});
}
inline Tensor operator-(const Tensor& a, const Tensor& b) {
  static const Op op("subtract");
  return op({a, b});
}
inline Tensor operator*(const Tensor& a, const Tensor& b) {
  static const Op op("multiply");
  return op({a, b});
}
inline Tensor operator/(const Tensor& a, const Tensor& b) {
  static const Op op("divide");
  return op({a, b});
}

inline Tensor Pack(const std::vector<Tensor>& parts, const Device& device,
                   const TpContext* context = current_context) {
  Tensor result;
  Check(api->pack(context, device.get(), Lend(parts).data, parts.size(),
                  result.out()));
  return result;
}

inline std::vector<Tensor> Unpack(const Tensor& tensor,
                                  const TpContext* context = current_context) {
  const TpDevice* device = tensor ? tensor->device : nullptr;
  std::vector<Tensor> parts(device != nullptr ? device->num_components : 0);
  Check(api->unpack(context, tensor.get(), Out(parts), parts.size()));
  return parts;
}

inline Tensor Shard(const Tensor& tensor, const Device& device,
                    int64_t axis = 0,
                    const TpContext* context = current_context) {
  Tensor result;
  Check(api->shard(context, tensor.get(), device.get(), axis, result.out()));
  return result;
}

inline Tensor Unshard(const Tensor& tensor, int64_t axis = 0,
                      const TpContext* context = current_context) {
  Tensor result;
  Check(api->unshard(context, tensor.get(), axis, result.out()));
  return result;
}

// Takes `managed` over.
inline Tensor FromDlpack(DLManagedTensorVersioned* managed,
                         const Device& device = {},
                         TpCopy copy = TP_COPY_IF_NEEDED,
                         const TpContext* context = current_context) {
  Tensor result;
  Check(api->from_dlpack(context, managed, device.get(), copy, result.out()));
  return result;
}

struct DlpackDeleter {
  void operator()(DLManagedTensorVersioned* managed) const {
    if (managed->deleter != nullptr) managed->deleter(managed);
  }
};
using DlpackPtr = std::unique_ptr<DLManagedTensorVersioned, DlpackDeleter>;

inline DlpackPtr ToDlpack(const Tensor& tensor, const TpExport* how = nullptr,
                          const TpContext* context = current_context) {
  DLManagedTensorVersioned* managed = nullptr;
  Check(api->to_dlpack(context, tensor.get(), how, &managed));
  return DlpackPtr(managed);
}

}  // namespace tp

#endif  // TENSORPLUG_RUNTIME_HPP_
