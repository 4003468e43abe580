// The tensors that one piece of queued work reads.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plugins/tpu/device/buffer.h"

namespace tp::tpu {

// Add each tensor, hand `handles` to the library, and then call Queued.
//
// This class orders the work with other libraries' use of shared memory (see
// Storage). The work sees what they wrote before it was queued, and nothing
// that they write afterwards. On a GPU, that holds for writes on the default
// stream. On the CPU, Queued waits for the work to end.
class Inputs {
 public:
  explicit Inputs(Chip& chip) : chip_(chip) {}

  // `storage` is the tensor's.
  void Add(const TpTensor& tensor, std::shared_ptr<Storage> storage);
  // For a buffer that no tensor has, and that outlives this object.
  void Add(pjrt::Buffer* handle) { handles_.push_back(handle); }

  std::span<pjrt::Buffer* const> handles() const { return handles_; }
  // What must be clean for the inputs to be right.
  const PendingChecks& checks() const { return checks_; }

  // `result`, on `home`, is ready when the work has ended. The context may be
  // null, and then nothing interrupts a wait.
  void Queued(const TpContext* context, const Chip& home, pjrt::Buffer* result);

 private:
  Chip& chip_;
  std::vector<pjrt::Buffer*> handles_;
  std::vector<std::shared_ptr<Storage>> storages_;
  PendingChecks checks_;
  bool any_shared_ = false;
  Owned<pjrt::Buffer> view_;
};

}  // namespace tp::tpu
