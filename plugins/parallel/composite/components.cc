#include "plugins/parallel/composite/components.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <forward_list>
#include <stdexcept>
#include <string>
#include <string_view>

#include "support/cpus.h"
#include "support/device_facts.h"
#include "support/number_in.h"

namespace tp::parallel {
namespace {

double ParseTimeout(const char* option) {
  if (option == nullptr) return 0;
  const std::string_view text = option;
  const double seconds = support::NumberIn<double>(text).value_or(0);
  if (!std::isfinite(seconds) || seconds <= 0) {
    throw Error(TP_INVALID_ARGUMENT,
                "timeout must be a positive number of seconds, not `" +
                    std::string(text) + "`");
  }
  return seconds;
}

int CountCpus() {
  try {
    return support::AvailableCpus();
  } catch (const std::invalid_argument& error) {
    throw Error(TP_INVALID_ARGUMENT, error.what());
  }
}

// Whether any device inside it waits for something other than this host's CPUs.
bool MayStall(const TpDevice& device) {
  return std::any_of(
      device.components, device.components + device.num_components,
      [](const TpDevice* inner) {
        if (!support::IsComposite(*inner)) {
          return (inner->flags & TP_DEVICE_HOST) == 0;
        }
        return inner->total_components != inner->num_components ||
               MayStall(*inner);
      });
}

// A deep copy of a call, for a job that may outlive the hook. Its results go to
// `results`, not to `call.results`.
struct OwnedCall {
  explicit OwnedCall(const TpCall& original)
      : call(original),
        inputs(original.inputs, original.inputs + original.num_inputs),
        attrs(original.attrs, original.attrs + original.num_attrs),
        results(original.num_results) {
    for (TpAttr& attr : attrs) {
      if (attr.kind == TP_STRING) {
        attr.string = strings.emplace_front(attr.string).c_str();
      } else if (attr.kind == TP_INTS) {
        const Ints list = IntsOf(attr);
        attr.ints.data = lists.emplace_front(list.begin(), list.end()).data();
      }
    }
    call.inputs = Lend(inputs).data;
    call.attrs = attrs.data();
    call.results = nullptr;
  }

  TpCall call;
  std::vector<Tensor> inputs;
  std::vector<TpAttr> attrs;
  std::forward_list<std::string> strings;
  std::forward_list<std::vector<int64_t>> lists;
  std::vector<Parts> results;
};

}  // namespace

Components::Components(TpDevice& device, Fingerprints* fingerprints)
    : device_(device),
      fingerprints_(fingerprints),
      timeout_(ParseTimeout(device.options[0])),
      may_stall_(MayStall(device)),
      cpus_(CountCpus()),
      pool_(std::min(static_cast<int>(device.num_components), cpus_)) {
  for (size_t i = 0; i < device.num_components; ++i) {
    list_.emplace_back(device.components[i], device.first_component + i);
    const TpDevice& component = *device.components[i];
    const bool is_host = (component.flags & TP_DEVICE_HOST) != 0;
    waves_[!Compiles(component) ? 0 : is_host ? 2 : 1].push_back(i);
  }
}

int64_t Components::Work(const TpCall& call) const {
  const auto elements = [&](const TpTensor* tensor) -> int64_t {
    int64_t count = tp_num_elements(tensor);
    if (count == TP_UNKNOWN_DIM && tensor->payload != nullptr) {
      for (size_t i = 0; i < size(); ++i) {
        const int64_t part = tp_num_elements(PartOf(tensor, i).get());
        count = std::max(count, part == TP_UNKNOWN_DIM ? kHandOffWork : part);
      }
    }
    return std::clamp<int64_t>(count, 0, INT32_MAX);
  };
  if (call.op != nullptr && (call.op->flags & TP_OP_VIEW) != 0) return 0;
  int64_t work = 0;
  for (const TpTensor* input : std::span(call.inputs, call.num_inputs)) {
    if (input != nullptr) work += elements(input);
  }
  for (const TpTensor* slot : std::span(call.results, call.num_results)) {
    work += elements(slot);
  }
  return work;
}

void Components::ForEachInParallel(
    const Scope& scope, size_t count,
    const std::function<void(size_t, const Scope&)>& step) {
  const int threads = scope.context->threads;
  const auto budget = static_cast<size_t>(threads > 0 ? threads : cpus_);
  const size_t lanes = std::min({count, size(), budget});
  const TpContext context = {.struct_size = sizeof context,
                             .parent = scope.context,
                             .threads = static_cast<int32_t>(budget / lanes)};
  const Scope share = {&context, scope.progress};
  pool_.RunTasks(static_cast<int>(lanes), static_cast<int64_t>(count),
                 [&](int64_t i) { step(i, share); });
}

void Components::RunJob(const TpContext* context, int64_t work,
                        Watchdog::Job job, const TpOp* op) {
  if (!NeedsWatching(context, work)) {
    job({context});
    return;
  }
  watchdog_.Run(context, timeout_, op,
                [alive = Device(&device_),
                 job = std::move(job)](const Scope& scope) { job(scope); });
}

void Components::ExecuteWatched(const TpContext* context, const TpCall& call,
                                int64_t work, Kernel kernel,
                                std::span<Parts> results) {
  const auto owned = std::make_shared<OwnedCall>(call);
  RunJob(
      context, work,
      [owned, kernel = std::move(kernel)](const Scope& scope) {
        kernel(scope, owned->call, owned->results);
      },
      call.op);
  std::ranges::move(owned->results, results.begin());
}

void Components::Wait(const TpContext* context, const TpTensor* tensor) {
  RunJob(context, 0, [this, held = Tensor(tensor)](const Scope& scope) {
    std::exception_ptr first;
    for (size_t i = 0; i < size(); ++i) {
      try {
        scope.On(list_[i], [&] {
          Check(api->wait(scope.context, list_[i].device,
                          held ? PartOf(held.get(), i).get() : nullptr));
        });
      } catch (const Error&) {
        if (held) throw;
        if (!first) first = std::current_exception();
      }
    }
    if (first) std::rethrow_exception(first);
  });
}

void Components::Fill(TpTensor* slot, Parts parts) const {
  const bool all_here = device_.total_components == size();
  for (int32_t axis = 0; axis < slot->rank; ++axis) {
    if (slot->shape[axis] != TP_UNKNOWN_DIM) continue;
    const int64_t dim = parts[0]->shape[axis];
    const auto agrees = [&](const Tensor& part) {
      return part->shape[axis] == dim;
    };
    if (all_here ? std::all_of(parts.get(), parts.get() + size(), agrees)
                 : (slot->varies & 1) == 0) {
      slot->shape[axis] = dim;
    }
  }
  slot->payload = parts.release();
}

}  // namespace tp::parallel
