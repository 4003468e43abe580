// Owning DLPack's two structs, and converting between them.

#ifndef TENSORPLUG_INTEROP_DLPACK_MANAGED_H_
#define TENSORPLUG_INTEROP_DLPACK_MANAGED_H_

#include <dlpack/dlpack.h>

#include <memory>

namespace tensorplug::dlpack {

struct CallDeleter {
  template <typename Struct>
  void operator()(Struct* managed) const {
    if (managed->deleter != nullptr) managed->deleter(managed);
  }
};

using Managed = std::unique_ptr<DLManagedTensorVersioned, CallDeleter>;
using Legacy = std::unique_ptr<DLManagedTensor, CallDeleter>;

// Undoes ToLegacy, so that the runtime still knows its own exports.
Managed FromLegacy(Legacy legacy);
// The flags are lost.
Legacy ToLegacy(Managed managed);

}  // namespace tensorplug::dlpack

#endif  // TENSORPLUG_INTEROP_DLPACK_MANAGED_H_
