// The CPU device: its options and hooks. Each folder uses only those below it:
//
//   compile/  programs: lowered to a graph, fused, planned, and run as steps
//   kernels/  a file for each family of ops, which handles strides and threads
//   windows/  the one method behind convolution and pooling
//   gemm/     the product of two matrices on one thread
//   device/   memory, views of strided memory, and a call's threads
//   simd/     inner loops on dense runs: scalar/ has all of them, and vector/
//             faster forms of most
//
// A new elementwise op is one line in simd/scalar/loops.cc. A line in
// simd/vector/elementwise.cc vectorises it, or one in simd/vector/functions.cc
// if it has a formula for whole vectors. Programs fuse it with no other change.

#include "tensorplug/plugin.hpp"

#include <strings.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "plugins/cpu/compile/executable.h"
#include "plugins/cpu/compile/lowering.h"
#include "plugins/cpu/device/allocator.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/simd/loops.h"
#include "support/cpus.h"
#include "support/thread_pool.h"

namespace tp::cpu {
namespace {

constexpr std::array<const char*, 3> kOptions = {"threads", "simd", nullptr};

int ChooseThreads(const char* option) {
  try {
    return option == nullptr ? support::AvailableCpus()
                             : support::ParseThreadCount("threads", option);
  } catch (const std::invalid_argument& error) {
    throw Error(TP_INVALID_ARGUMENT, error.what());
  }
}

Loops ChooseLoops(const char* option) {
  std::vector<InstructionSet> sets = InstructionSets();
  sets.push_back({"none", [](Loops&) {}});
  std::string choices;
  for (const InstructionSet& set : sets) {
    if (option == nullptr || strcasecmp(option, set.name) == 0) {
      Loops loops = ScalarLoops();
      set.install(loops);
      return loops;
    }
    choices.append(choices.empty() ? "" : ", ").append(set.name);
  }
  throw Error(TP_INVALID_ARGUMENT, "on this machine simd must be one of " +
                                       choices + ", not '" + option + "'");
}

class CpuDevice {
 public:
  explicit CpuDevice(TpDevice& device)
      : pool_(ChooseThreads(device.options[0])),
        loops_(ChooseLoops(device.options[1])) {
    device.dl_device = {kDLCPU, 0};
  }
  CpuDevice(const CpuDevice&) = delete;
  CpuDevice& operator=(const CpuDevice&) = delete;
  ~CpuDevice() {
    for (const BoundKernel* bound = kernels_; bound != nullptr;) {
      delete std::exchange(bound, bound->next);
    }
  }

  void CopyToDevice(const TpContext* context, const void* host,
                    TpTensor* result) {
    const Launch launch = LaunchFor(context);
    launch.Allocate(*result);
    const View to(*result);
    auto* from = static_cast<std::byte*>(const_cast<void*>(host));
    Copy(launch, View(from, to.size(), to.count()), to);
  }

  void CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                      void* host) {
    Copy(LaunchFor(context), View(*tensor), static_cast<std::byte*>(host));
  }

  void Deallocate(void* payload) {
    allocator_.Free(static_cast<Block*>(payload));
  }

  TpKernel FindKernel(const TpOp* op, DLDataType operands, DLDataType result,
                      void** kernel_state) {
    const KernelQuery query = {loops_, op->name, operands, result};
    Kernel kernel = cpu::FindKernel(query);
    if (!kernel) kernel = FindConstant(query);
    if (!kernel) return nullptr;
    if ((op->flags & TP_OP_PURE) == 0) {  // It writes to input 0.
      kernel = [write = std::move(kernel)](const Launch& launch,
                                           const TpCall& call) {
        DropDerived(call.inputs[0]->payload);
        write(launch, call);
      };
    }
    auto* bound = new BoundKernel{*this, std::move(kernel)};
    bound->next = kernels_.exchange(bound);
    *kernel_state = bound;
    return Hook<&BoundKernel::Run>;
  }

  void Supports(const TpCall* call) const {
    if (!CanLower(loops_, *call)) {
      throw Error(TP_DECLINED, "the CPU has no kernel for it");
    }
  }

  void Compile(const TpContext* context, const TpProgram* program,
               TpExecutable* result) {
    Install(std::make_unique<BoundExecutable>(*this, context, *program),
            result);
  }

  void ImportDlpack(const TpContext*, DLManagedTensorVersioned* managed,
                    TpTensor* result) {
    result->payload = Allocator::Import(managed);
  }

  void ExportDlpack(const TpContext*, const TpTensor* tensor, intptr_t,
                    DLTensor* result) {
    result->data = DataOf(*tensor);
    result->byte_offset = 0;
  }

  void Memory(TpMemory* memory) {
    memory->in_use = allocator_.in_use();
    memory->cached = allocator_.cached();
  }

 private:
  struct BoundKernel {
    void Run(const TpContext* context, const TpCall* call) const {
      kernel(device.LaunchFor(context), *call);
    }

    CpuDevice& device;
    Kernel kernel;
    const BoundKernel* next = nullptr;
  };

  struct BoundExecutable {
    BoundExecutable(CpuDevice& device, const TpContext* context,
                    const TpProgram& program)
        : device(device), executable(device.LaunchFor(context), program) {}

    void Run(const TpContext* context, const TpCall* call) const {
      executable.Run(device.LaunchFor(context), context, *call);
    }
    void Text(const TpContext*, TpSink sink) const {
      sink.write(sink.state, executable.Text().c_str());
    }

    CpuDevice& device;
    const Executable executable;
  };

  Launch LaunchFor(const TpContext* context) {
    while (context != nullptr && context->threads <= 0) {
      context = context->parent;
    }
    const int budget = context != nullptr ? context->threads : pool_.threads();
    return {loops_, allocator_, pool_, std::min(budget, pool_.threads())};
  }

  Allocator allocator_;
  support::ThreadPool pool_;
  const Loops loops_;
  std::atomic<const BoundKernel*> kernels_ = nullptr;  // All that were found.
};

}  // namespace
}  // namespace tp::cpu

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  return tp::Entry<tp::cpu::CpuDevice>(
      runtime, plugin,
      {.kind = "cpu",
       .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_STRIDED |
                TP_DEVICE_FORK_SAFE | TP_DEVICE_HOST | TP_DEVICE_ATOMIC_RUNS,
       .options = tp::cpu::kOptions.data()});
}
