// `mutant(fault=NAME)` is a device with a kernel for every op, of which one has
// the named fault. With no fault, all are right.
//
// Its tensors lie side by side in one pool that is never cleared, as on an
// accelerator. So a write past a result reaches a neighbour, and an element
// that is not written shows what was there before.

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensorplug/plugin.hpp"
#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

constexpr const char* kOptions[] = {"fault", nullptr};
constexpr DLDataType kDtypes[] = {kBool, kI8,  kU8,   kI16, kI32, kU32,
                                  kI64,  kF16, kBf16, kF32, kC64};

const Mutant* MutantAt(size_t index) {
  for (const Mutants family :
       {kCreation, kCasts, kElementwise, kTranscendental, kLogic, kReductions,
        kSorting, kProducts, kManipulation, kIndexing, kNorms, kAttention,
        kWindows, kLinalg}) {
    if (index < family.size()) return &family[index];
    index -= family.size();
  }
  return nullptr;
}

const Mutant* MutantNamed(std::string_view name) {
  for (size_t i = 0; const Mutant* mutant = MutantAt(i); ++i) {
    if (name == mutant->name) return mutant;
  }
  throw tp::Error(TP_INVALID_ARGUMENT,
                  "no fault is named " + std::string(name));
}

// Gives out the lowest gap that fits.
class Pool {
 public:
  Pool()
      : start_(static_cast<char*>(
            mmap(nullptr, kSize + kSlack, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    if (start_ == MAP_FAILED) {
      throw tp::Error(TP_RESOURCE_EXHAUSTED, "cannot reserve the pool");
    }
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { munmap(start_, kSize + kSlack); }

  char* Allocate(int64_t size) {
    size = RoundUp(std::min(size, kSize + 1), kAlignment);
    int64_t offset = 0;
    for (const auto& [start, length] : blocks_) {
      if (start - offset >= size) break;
      offset = start + length;
    }
    if (size > kSize - offset) {
      throw tp::Error(TP_RESOURCE_EXHAUSTED, "the pool is full");
    }
    blocks_[offset] = size;
    return start_ + offset;
  }

  void Free(void* payload) {
    const auto block = blocks_.find(static_cast<char*>(payload) - start_);
    const int64_t first = RoundUp(block->first, kPage);
    const int64_t end = RoundDown(block->first + block->second, kPage);
    if (end - first >= kReturnedSize) {
      madvise(start_ + first, end - first, MADV_DONTNEED);
    }
    blocks_.erase(block);
  }

 private:
  static constexpr int64_t kSize = int64_t{16} << 30;
  static constexpr int64_t kSlack = 1 << 30;  // For writes past the last block.
  static constexpr int64_t kAlignment = 64;
  static constexpr int64_t kPage = 1 << 16;
  // A block this large goes back to the system.
  static constexpr int64_t kReturnedSize = 32 << 20;

  char* start_;
  std::map<int64_t, int64_t> blocks_;  // Sizes by offset.
};

class MutantDevice {
 public:
  explicit MutantDevice(TpDevice& device) {
    if (const char* fault = device.options[0]) mutant_ = MutantNamed(fault);
    device.dtypes = kDtypes;
    device.num_dtypes = std::size(kDtypes);
  }

  void CopyToDevice(const TpContext*, const void* host, TpTensor* result) {
    Allocate(result);
    std::copy_n(static_cast<const char*>(host), tp_num_bytes(result),
                static_cast<char*>(result->payload));
  }

  void CopyFromDevice(const TpContext*, const TpTensor* tensor, void* host) {
    std::copy_n(static_cast<const char*>(tensor->payload), tp_num_bytes(tensor),
                static_cast<char*>(host));
  }

  void Deallocate(void* payload) { pool_.Free(payload); }

  TpKernel FindKernel(const TpOp* op, DLDataType operands, DLDataType result,
                      void**) {
    const DLDataType dtype = op->flags & TP_OP_CREATES ? result : operands;
    if (mutant_ != nullptr && std::string_view(mutant_->op) == op->name &&
        std::string_view(mutant_->dtype) == tp::api->dtype_name(dtype)) {
      return tp::Hook<&MutantDevice::Kernel<true>>;
    }
    return tp::Hook<&MutantDevice::Kernel<false>>;
  }

 private:
  void Allocate(TpTensor* slot) {
    if (slot->payload != nullptr || tp_num_elements(slot) <= 0) return;
    slot->payload = pool_.Allocate(static_cast<int64_t>(tp_num_bytes(slot)));
  }

  template <bool kIsFaulty>
  void Kernel(const TpContext* context, const TpCall* call) {
    const tp::ContextScope scope(context);
    std::for_each_n(call->results, call->num_results,
                    [&](TpTensor* slot) { Allocate(slot); });
    Call c(*call, cache_);
    try {
      c.Rerun();
    } catch (const tp::Error&) {
      if (!kIsFaulty || mutant_->reach != kInvalidInput) throw;
      mutant_->spoil(c);
    }
    // Some shapes depend on the data.
    for (size_t i = 0; i < call->num_results; ++i) {
      std::ranges::copy(c.out[i].shape(), call->results[i]->shape);
      Allocate(call->results[i]);
    }
    if (kIsFaulty && Reaches(c)) {
      StoreSpoiled(c);
    } else {
      c.Store();
    }
  }

  bool Reaches(const Call& c) const {
    if (mutant_->reach == kInvalidInput || Size(c.y) == 0) return false;
    const bool has_empty_input = std::ranges::any_of(
        c.in, [](const Tensor& input) { return input && Size(input) == 0; });
    return has_empty_input == (mutant_->reach == kEmptyInput);
  }

  // If a mutant throws on a call, the right results are stored. The kit would
  // otherwise be credited with an error that is not the planted fault.
  void StoreSpoiled(Call& c) const {
    const std::vector<Tensor> right = c.out;
    try {
      mutant_->spoil(c);
      c.Store();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s left a call right: %s\n", mutant_->name,
                   error.what());
      std::ranges::copy(right, c.out.begin());
      c.Store();
    }
  }

  const tp::Device cpu_{"cpu"};  // Stays open between calls.
  const Mutant* mutant_ = nullptr;
  Pool pool_;
  Cache cache_;
};

}  // namespace
}  // namespace mutants

// For mutant_table.py. Null past the last.
extern "C" TP_EXPORT const mutants::Mutant* mutant_at(size_t index) {
  return mutants::MutantAt(index);
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  return tp::Entry<mutants::MutantDevice>(
      runtime, plugin,
      {.kind = "mutant",
       .flags = TP_DEVICE_FLAT | TP_DEVICE_NO_SUB_BUFFERS,
       .options = mutants::kOptions,
       .count_devices = [](int32_t* count) -> TpError* {
         *count = 2;
         return nullptr;
       }});
}
