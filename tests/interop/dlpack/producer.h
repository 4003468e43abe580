// A DLPack producer that offers exactly the struct that a test describes.

#ifndef TENSORPLUG_TESTS_INTEROP_DLPACK_PRODUCER_H_
#define TENSORPLUG_TESTS_INTEROP_DLPACK_PRODUCER_H_

#include <gmock/gmock.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorplug/runtime.hpp"

namespace tensorplug::testing {

using Dims = std::vector<int64_t>;
using Values = std::vector<int32_t>;

class Producer {
 public:
  // An empty `shape` or `strides` is offered as a null pointer.
  Producer(Values values, Dims shape, Dims strides = {})
      : memory(std::move(values)),
        shape_(std::move(shape)),
        strides_(std::move(strides)) {
    tensor = {.data = memory.empty() ? nullptr : memory.data(),
              .device = {kDLCPU, 0},
              .ndim = static_cast<int32_t>(shape_.size()),
              .dtype = tp::kDtypeOf<int32_t>,
              .shape = shape_.empty() ? nullptr : shape_.data(),
              .strides = strides_.empty() ? nullptr : strides_.data()};
  }

  // The struct is on the heap, so that a sanitizer sees any use after its
  // deleter has run.
  template <typename Managed = DLManagedTensorVersioned>
  Managed* Offer() {
    auto* managed = new Managed{};
    if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
      managed->version = version;
      managed->flags = flags;
    }
    managed->dl_tensor = tensor;
    managed->manager_ctx = this;
    managed->deleter = [](Managed* self) {
      ++static_cast<Producer*>(self->manager_ctx)->deletions;
      delete self;
    };
    return managed;
  }

  void MoveData(int64_t bytes) {
    tensor.data = static_cast<char*>(tensor.data) + bytes;
  }

  Values memory;
  DLTensor tensor;
  DLPackVersion version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  uint64_t flags = 0;
  std::atomic<int> deletions = 0;

 private:
  Dims shape_;
  Dims strides_;
};

inline tp::Tensor Import(DLManagedTensorVersioned* managed,
                         const tp::Device& device = {},
                         TpCopy copy = TP_COPY_IF_NEEDED) {
  return tp::FromDlpack(managed, device, copy);
}

inline tp::Tensor Import(DLManagedTensor* managed,
                         const tp::Device& device = {},
                         TpCopy copy = TP_COPY_IF_NEEDED) {
  tp::Tensor result;
  tp::Check(tp::api->from_dlpack_legacy(nullptr, managed, device.get(), copy,
                                        result.out()));
  return result;
}

inline tp::DlpackPtr Export(const tp::Tensor& tensor, TpExport how = {}) {
  how.struct_size = sizeof how;
  return tp::ToDlpack(tensor, &how);
}

inline DLManagedTensor* ExportLegacy(const tp::Tensor& tensor,
                                     TpExport how = {}) {
  how.struct_size = sizeof how;
  DLManagedTensor* managed = nullptr;
  tp::Check(tp::api->to_dlpack_legacy(nullptr, tensor.get(), &how, &managed));
  return managed;
}

inline Values Read(const tp::Tensor& tensor) {
  return tensor.ToVector<int32_t>();
}

inline const void* AddressOf(const tp::Tensor& tensor) {
  return Export(tensor, {.stream = -1})->dl_tensor.data;
}

// Matches a callable that throws an error with `text` in its message.
inline auto FailsWith(const std::string& text) {
  return ::testing::ThrowsMessage<tp::Error>(::testing::HasSubstr(text));
}

}  // namespace tensorplug::testing

#endif  // TENSORPLUG_TESTS_INTEROP_DLPACK_PRODUCER_H_
