#include "core/execute/mirror.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <functional>
#include <mutex>
#include <string_view>
#include <vector>

#include "core/device/registry.h"
#include "core/execute/indirect.h"
#include "core/execute/transfer.h"
#include "core/execute/window.h"

namespace tensorplug {

// The copy of one view of a root.
class Mirror {
 public:
  Mirror(Layout layout, TensorRef copy, const char* bytes)
      : layout_(std::move(layout)),
        bytes_(bytes, tp_num_bytes(copy.get())),
        copy_(std::move(copy)),
        hash_(Hash()) {}

  // Writes the copy to the root if it has changed. Gives false if it never will
  // again.
  StatusOr<bool> Flush(const Context& context, Tensor& root) {
    std::unique_lock guard(lock_);
    // The write itself has the root read, for the tapes that saved it.
    if (!copy_ || flushing_) return bool{copy_};
    const TensorRef copy = copy_;
    const size_t now = Hash();
    if (now != hash_) {
      flushing_ = true;
      guard.unlock();
      const absl::Cleanup relock = [&] {
        guard.lock();
        flushing_ = false;
      };
      TP_ASSIGN_OR_RETURN(TensorRef value, Transfer(context, *copy, root.home(),
                                                    TP_COPY_ALWAYS));
      TP_RETURN_IF_ERROR(Store(
          context, *root.View(layout_.shape, layout_.strides, layout_.offset),
          std::move(value)));
    }
    hash_ = now;
    return lent_ || Hash() != now;
  }

  // For when its holder lets go. It frees the copy, unless that has changes.
  void Return() {
    TensorRef unchanged;
    const std::lock_guard guard(lock_);
    lent_ = false;
    if (!flushing_ && Hash() == hash_) std::swap(unchanged, copy_);
  }

 private:
  size_t Hash() const { return std::hash<std::string_view>()(bytes_); }

  const Layout layout_;
  const std::string_view bytes_;  // Those of `copy_`.
  WordLock lock_;
  TensorRef copy_;
  size_t hash_;  // Of the bytes that the root has.
  bool lent_ = true;
  bool flushing_ = false;
};

namespace {

// Lives as long as the tensor that the caller was given.
struct Loan {
  explicit Loan(std::weak_ptr<Mirror> mirror) : mirror(std::move(mirror)) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (const auto alive = mirror.lock()) alive->Return();
  }

  std::weak_ptr<Mirror> mirror;
};

}  // namespace

StatusOr<TensorRef> MakeMirror(const Context& context, Tensor& tensor) {
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  TP_ASSIGN_OR_RETURN(TensorRef copy, Transfer(context, tensor, *cpu));
  if (tensor.home().is_host() || tp_num_elements(copy.get()) == 0) return copy;
  Tensor& root = tensor.storage();
  if (tensor.flags != TP_TENSOR_INDIRECT || &tensor.owner() != &root ||
      tensor.home().strided()) {
    // A strided device may have shared its memory after all.
    if (&copy->storage() == &root) return copy;
    return copy->Alias(TP_TENSOR_READ_ONLY);
  }
  TP_RETURN_IF_ERROR(root.BeforeWrite(context));
  TP_ASSIGN_OR_RETURN(const char* bytes, HostAddress(context, *copy));
  TensorRef lent = copy->Alias();
  auto mirror =
      std::make_shared<Mirror>(Layout::Of(tensor), std::move(copy), bytes);
  lent->attachment() = std::make_shared<Loan>(mirror);
  Indirection& state = root.indirection();
  const std::lock_guard guard(state.lock);
  state.mirrors.push_back(std::move(mirror));
  state.is_mirrored = true;
  return lent;
}

Status FlushMirrors(const Context& context, Tensor& tensor, bool detach) {
  Tensor& root = tensor.storage();
  Indirection& state = root.indirection();
  std::unique_lock guard(state.lock);
  const std::vector<std::shared_ptr<Mirror>> mirrors = state.mirrors;
  guard.unlock();
  const Context plain(&context);
  for (const std::shared_ptr<Mirror>& mirror : mirrors) {
    TP_ASSIGN_OR_RETURN(const bool may_change, mirror->Flush(plain, root));
    if (may_change && !detach) continue;
    const std::lock_guard again(state.lock);
    std::erase(state.mirrors, mirror);
    state.is_mirrored = !state.mirrors.empty();
  }
  return OkStatus();
}

}  // namespace tensorplug
