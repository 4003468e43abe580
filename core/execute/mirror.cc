#include "core/execute/mirror.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "core/device/registry.h"
#include "core/execute/indirect.h"
#include "core/execute/transfer.h"
#include "core/execute/window.h"

namespace tensorplug {
namespace {

// The first and the last of a root's elements that a view may have.
struct Extent {
  static Extent Of(Tensor& view) {
    if (&view.owner() != &view.storage()) return {0, kEnd};
    const int64_t first = view.offset / ItemSize(view.dtype);
    Extent extent = {first, first};
    for (int32_t i = 0; i < view.rank; ++i) {
      const int64_t reach = (view.shape[i] - 1) * view.strides[i];
      (reach < 0 ? extent.first : extent.last) += reach;
    }
    return extent;
  }
  bool Meets(const Extent& other) const {
    return first <= other.last && other.first <= last;
  }

  int64_t first;
  int64_t last;
};

class Mirror {
 public:
  // `copy` is dense, and its elements are at `data`.
  Mirror(Tensor& view, TensorRef copy, char* data)
      : layout(Layout::Of(view)),
        extent(Extent::Of(view)),
        is_dense(view.IsDense()),
        bytes(data, tp_num_bytes(copy.get())),
        copy(std::move(copy)),
        hashes_((bytes.size() + kChunk - 1) / kChunk) {
    Rehash();
  }

  // Whether the other library may have changed any element in `wanted`.
  bool HasChanged(const Extent& wanted) const {
    if (!extent.Meets(wanted)) return false;
    const auto chunk_of = [&](int64_t element) {
      const int64_t place = std::clamp(element, extent.first, extent.last);
      return (place - extent.first) * ItemSize(copy->dtype) / kChunk;
    };
    const size_t last = is_dense ? chunk_of(wanted.last) : hashes_.size() - 1;
    for (size_t i = is_dense ? chunk_of(wanted.first) : 0; i <= last; ++i) {
      if (HashOf(i) != hashes_[i]) return true;
    }
    return false;
  }
  bool HasChanged() const { return HasChanged(extent); }
  void Rehash() {
    for (size_t i = 0; i < hashes_.size(); ++i) hashes_[i] = HashOf(i);
  }
  TensorRef ViewOf(Tensor& root) const {
    return root.View(layout.shape, layout.strides, layout.offset);
  }

  const Layout layout;
  const Extent extent;
  const bool is_dense;
  const std::span<char> bytes;
  const TensorRef copy;
  std::atomic<int> loans = 0;  // The tensors over `copy` that callers hold.

 private:
  static constexpr size_t kChunk = 16 << 10;  // The bytes behind one hash.

  size_t HashOf(size_t chunk) const {
    const std::string_view all(bytes.data(), bytes.size());
    return std::hash<std::string_view>()(all.substr(chunk * kChunk, kChunk));
  }

  std::vector<size_t> hashes_;  // Of the bytes that the root has too.
};

// The mirrors of one root. The thread that holds their lock may read the root,
// and that nested read flushes nothing.
class Mirrors {
 public:
  template <typename Body>
  Status Locked(Tensor& root, Body body) {
    if (holder_ == std::this_thread::get_id()) return OkStatus();
    const std::lock_guard guard(lock_);
    holder_ = std::this_thread::get_id();
    const absl::Cleanup leave = [&] {
      FreeReturned();
      root.indirection().is_mirrored = !list_.empty();
      holder_ = std::thread::id();
    };
    return body();
  }

  Status Flush(const Context& context, Tensor& root, const Extent& wanted) {
    const auto matters = [&](const auto& x) { return x->HasChanged(wanted); };
    if (std::ranges::none_of(list_, matters)) return OkStatus();
    // Changes to mirrors that overlap must not undo each other, so only the
    // elements that differ from the root's are taken from each.
    std::vector<std::pair<Mirror*, std::vector<char>>> changed;
    for (const auto& mirror : list_) {
      if (mirror->HasChanged()) changed.push_back({mirror.get(), {}});
    }
    for (auto& [mirror, old] : std::span(changed).subspan(!changed.empty())) {
      old.resize(mirror->bytes.size());
      TP_RETURN_IF_ERROR(Download(context, *mirror->ViewOf(root), old.data()));
    }
    Extent written = {kEnd, 0};
    for (const auto& [mirror, old] : changed) {
      TP_RETURN_IF_ERROR(StoreChanges(context, root, *mirror, old));
      written = {std::min(written.first, mirror->extent.first),
                 std::max(written.last, mirror->extent.last)};
    }
    std::erase_if(list_, [](const auto& mirror) { return mirror->loans == 0; });
    return changed.size() == 1
               ? Reload(context, root, written, changed[0].first)
               : Reload(context, root, written);
  }

  Status Write(const Context& context, Tensor& tensor,
               absl::FunctionRef<Status()> write) {
    Tensor& root = tensor.storage();
    const Extent written = Extent::Of(tensor);
    // Reload overwrites whole mirrors, so they must have no change anywhere.
    Extent reloaded = written;
    for (const auto& mirror : list_) {
      if (!mirror->extent.Meets(written)) continue;
      reloaded = {std::min(reloaded.first, mirror->extent.first),
                  std::max(reloaded.last, mirror->extent.last)};
    }
    TP_RETURN_IF_ERROR(Flush(context, root, reloaded));
    Status status = write();
    status.Update(Reload(context, root, written));
    return status;
  }

  // Gives the mirror of `view`. If there is none yet, `copy` becomes it.
  StatusOr<Mirror*> Find(const Context& context, Tensor& view, TensorRef copy) {
    const Layout layout = Layout::Of(view);
    for (const auto& mirror : list_) {
      if (mirror->layout == layout) return mirror.get();
    }
    TP_ASSIGN_OR_RETURN(char* data, HostAddress(context, *copy));
    list_.push_back(std::make_unique<Mirror>(view, std::move(copy), data));
    return list_.back().get();
  }

  // Never waits for the lock, whose holder may be in a hook that needs this
  // thread's GIL. The next read of the root notices whether any mirror is left.
  void Return(Mirror* mirror) {
    if (--mirror->loans > 0) return;
    has_returned_ = true;
    const std::unique_lock guard(lock_, std::try_to_lock);
    if (guard.owns_lock()) FreeReturned();
  }

 private:
  // Frees the mirrors that nobody holds, unless they have changes to flush.
  void FreeReturned() {
    if (!has_returned_.exchange(false)) return;
    std::erase_if(list_, [](const auto& mirror) {
      return mirror->loans == 0 && !mirror->HasChanged();
    });
  }

  // `old` is what the root had before any change was stored. If it is empty,
  // the root still has that.
  static Status StoreChanges(const Context& context, Tensor& root,
                             Mirror& mirror, const std::vector<char>& old) {
    const TensorRef view = mirror.ViewOf(root);
    std::vector<char> merged(old.size());
    if (!old.empty()) {
      TP_RETURN_IF_ERROR(Download(context, *view, merged.data()));
    }
    const size_t item = ItemSize(root.dtype);
    for (size_t i = 0; i < old.size(); i += item) {
      if (std::memcmp(&old[i], &mirror.bytes[i], item) == 0) continue;
      std::memcpy(&merged[i], &mirror.bytes[i], item);
    }
    TP_ASSIGN_OR_RETURN(
        TensorRef value,
        Upload(context, root.home(), root.dtype, view->dims(),
               old.empty() ? mirror.bytes.data() : merged.data()));
    TP_RETURN_IF_ERROR(Store(context, *view, std::move(value)));
    mirror.Rehash();
    return OkStatus();
  }

  // Copies the root's elements to the mirrors that may have some of `written`.
  Status Reload(const Context& context, Tensor& root, const Extent& written,
                const Mirror* except = nullptr) {
    // Components that have come to differ have no one value to show.
    if (root.varies != 0) return OkStatus();
    for (const auto& mirror : list_) {
      if (mirror.get() == except || !mirror->extent.Meets(written)) continue;
      TP_RETURN_IF_ERROR(
          Download(context, *mirror->ViewOf(root), mirror->bytes.data()));
      mirror->Rehash();
    }
    return OkStatus();
  }

  WordLock lock_;
  std::atomic<std::thread::id> holder_;
  std::atomic<bool> has_returned_ = false;
  std::vector<std::unique_ptr<Mirror>> list_;
};

// Lives as long as the tensor that a caller was given.
struct Loan {
  Loan() = default;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (const auto alive = mirrors.lock()) alive->Return(mirror);
  }

  std::weak_ptr<Mirrors> mirrors;
  Mirror* mirror = nullptr;
};

std::shared_ptr<Mirrors> MirrorsOf(Tensor& root) {
  Indirection& state = root.indirection();
  const std::lock_guard guard(state.lock);
  if (state.mirrors == nullptr) state.mirrors = std::make_shared<Mirrors>();
  return std::static_pointer_cast<Mirrors>(state.mirrors);
}

// Calls body(mirrors, context) under their lock. Nothing interrupts that, since
// a signal's handler could free a mirror.
template <typename Body>
Status WithMirrors(const Context& given, Tensor& root, Body body) {
  Context context(&given);
  context.interrupted = nullptr;
  const std::shared_ptr<Mirrors> mirrors = MirrorsOf(root);
  return mirrors->Locked(root, [&] { return body(mirrors, context); });
}

}  // namespace

StatusOr<TensorRef> MakeMirror(const Context& context, Tensor& tensor) {
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  Tensor& root = tensor.storage();
  const uint32_t version = root.version();
  TP_ASSIGN_OR_RETURN(TensorRef copy, Transfer(context, tensor, *cpu));
  if (copy.get() == &tensor || tp_num_elements(copy.get()) == 0 ||
      &copy->storage() == &ValueBehind(tensor)->storage()) {
    return copy;
  }
  if (tensor.flags != TP_TENSOR_INDIRECT || &tensor.owner() != &root ||
      tensor.home().strided()) {
    return copy->Alias(TP_TENSOR_READ_ONLY);
  }
  TensorRef lent;
  const auto loan = std::make_shared<Loan>();
  TP_RETURN_IF_ERROR(WithMirrors(
      context, root, [&](const auto& mirrors, const Context& inner) -> Status {
        TP_RETURN_IF_ERROR(root.BeforeWrite(inner));
        if (root.version() != version) {
          TP_ASSIGN_OR_RETURN(copy, Transfer(inner, tensor, *cpu));
        }
        TP_ASSIGN_OR_RETURN(loan->mirror, mirrors->Find(inner, tensor, copy));
        ++loan->mirror->loans;
        loan->mirrors = mirrors;
        lent = loan->mirror->copy->Alias();
        return OkStatus();
      }));
  if (!lent) return copy->Alias(TP_TENSOR_READ_ONLY);  // A hook is asking.
  lent->attachment() = loan;
  return lent;
}

Status FlushMirrors(const Context& context, Tensor& tensor) {
  Tensor& root = tensor.storage();
  return WithMirrors(context, root,
                     [&](const auto& mirrors, const Context& inner) {
                       return mirrors->Flush(inner, root, Extent::Of(tensor));
                     });
}

Status WriteMirrored(const Context& context, Tensor& tensor,
                     absl::FunctionRef<Status()> write) {
  return WithMirrors(context, tensor.storage(),
                     [&](const auto& mirrors, const Context& inner) {
                       return mirrors->Write(inner, tensor, write);
                     });
}

}  // namespace tensorplug
