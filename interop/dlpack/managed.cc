#include "interop/dlpack/managed.h"

namespace tensorplug::dlpack {
namespace {

template <typename Outer, typename Inner>
void DeleteBoth(Outer* outer) {
  CallDeleter()(static_cast<Inner*>(outer->manager_ctx));
  delete outer;
}

// A struct of type Outer that describes and owns `inner`.
template <typename Outer, typename Inner>
std::unique_ptr<Outer, CallDeleter> Wrap(
    std::unique_ptr<Inner, CallDeleter> inner) {
  auto* outer = new Outer{};
  outer->dl_tensor = inner->dl_tensor;
  outer->manager_ctx = inner.release();
  outer->deleter = DeleteBoth<Outer, Inner>;
  return std::unique_ptr<Outer, CallDeleter>(outer);
}

}  // namespace

Managed FromLegacy(Legacy legacy) {
  if (legacy->deleter ==
      DeleteBoth<DLManagedTensor, DLManagedTensorVersioned>) {
    const std::unique_ptr<DLManagedTensor> shell(legacy.release());
    Managed inner(static_cast<DLManagedTensorVersioned*>(shell->manager_ctx));
    inner->dl_tensor = shell->dl_tensor;
    return inner;
  }
  Managed managed = Wrap<DLManagedTensorVersioned>(std::move(legacy));
  managed->version = {DLPACK_MAJOR_VERSION, 0};
  return managed;
}

Legacy ToLegacy(Managed managed) {
  return Wrap<DLManagedTensor>(std::move(managed));
}

}  // namespace tensorplug::dlpack
