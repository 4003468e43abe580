#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COMPONENTS_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COMPONENTS_H_

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "plugins/parallel/composite/fingerprints.h"
#include "plugins/parallel/composite/scope.h"
#include "plugins/parallel/composite/watchdog.h"
#include "support/thread_pool.h"

namespace tp::parallel {

// The payload of a tensor: a part for each component in this process. Parts may
// share memory, so one is written to only if it is donated.
using Parts = std::unique_ptr<Tensor[]>;

inline const Tensor& PartOf(const TpTensor* tensor, size_t i) {
  return static_cast<const Tensor*>(tensor->payload)[i];
}

inline bool Compiles(const TpDevice& device) {
  return device.hooks->compile != nullptr;
}

// The components of a composite device that are in this process, and how work
// is run on them. There are two independent choices:
//
//   Map, ForEach, FanOut   run one step for each component: in turn if the
//                          work is small, or else on the thread pool.
//   RunJob, Execute        run a whole job: on the calling thread, or under
//                          the Watchdog if the caller may have to stop waiting.
//
// So a kernel calls Execute, with a body that calls FanOut. Both choices go by
// `work`, a rough count of the elements that one component reads and writes. A
// component's error keeps its code, and gains the component's label.
class Components {
 public:
  // Makes the parts of each result. It must not read `call.results`, which is
  // null under the Watchdog.
  using Kernel =
      std::function<void(const Scope&, const TpCall&, std::span<Parts>)>;

  // Reads the device's first option, `timeout`.
  Components(TpDevice& device, Fingerprints* fingerprints);

  size_t size() const { return list_.size(); }
  const Component& operator[](size_t i) const { return list_[i]; }
  TpDevice& device() const { return device_; }
  double timeout() const { return timeout_; }
  // Null unless there are other processes.
  Fingerprints* fingerprints() const { return fingerprints_; }
  Parts NewParts() const { return std::make_unique<Tensor[]>(size()); }

  // The elements that one component reads and writes in `call`.
  int64_t Work(const TpCall& call) const;

  // Runs `step(i, scope)` for each `i` below `count`. With enough `work` the
  // steps run in parallel, and divide the caller's thread budget. After a step
  // fails no other starts, and the error of the lowest `i` is thrown once the
  // running steps are done.
  template <typename Step>
  void ForEach(const Scope& scope, size_t count, int64_t work, Step step) {
    if (count > 1 && work >= kHandOffWork / static_cast<int64_t>(count)) {
      ForEachInParallel(scope, count, std::ref(step));
    } else {
      for (size_t i = 0; i < count; ++i) step(i, scope);
    }
  }

  // As ForEach, with `step(i, context)` for each component `i`. A call that
  // overwrites variables takes the components in the order of `waves_`.
  template <typename Step>
  void Map(const Scope& scope, int64_t work, Step step) {
    const auto on_component = [&](size_t i, const Scope& share) {
      share.On(list_[i], [&] { step(i, share.context); });
    };
    if (!scope.context->must_finish) {
      return ForEach(scope, size(), work, on_component);
    }
    for (const std::vector<size_t>& wave : waves_) {
      ForEach(scope, wave.size(), work, [&](size_t i, const Scope& share) {
        on_component(wave[i], share);
      });
    }
  }

  // Calls `run(i, context, inner)` for each component, with its parts of the
  // call's inputs and results.
  template <typename Run>
  void FanOut(const Scope& scope, const TpCall& call, int64_t work,
              std::span<Parts> results, Run run) {
    for (Parts& parts : results) parts = NewParts();
    Map(scope, work, [&](size_t i, const TpContext* context) {
      Scratch<const TpTensor*> inputs(call.num_inputs);
      Scratch<TpTensor*> outputs(results.size());
      for (size_t k = 0; k < call.num_inputs; ++k) {
        if (call.inputs[k]) inputs.data[k] = PartOf(call.inputs[k], i).get();
      }
      TpCall inner = call;
      inner.struct_size = sizeof inner;
      inner.device = list_[i].device;
      inner.inputs = inputs.data;
      inner.results = outputs.data;
      Check(run(i, context, inner));
      for (size_t k = 0; k < results.size(); ++k) {
        *results[k][i].out() = outputs.data[k];
      }
    });
  }

  // Whether a job must run under the Watchdog: there is a timeout, or the call
  // can be interrupted and may take long.
  bool NeedsWatching(const TpContext* context, int64_t work) const {
    if (context->must_finish) return false;
    return timeout_ > 0 || (context->interrupted != nullptr &&
                            (may_stall_ || work >= kLongWork));
  }

  // Runs `job`, under the Watchdog if NeedsWatching says so.
  void RunJob(const TpContext* context, int64_t work, Watchdog::Job job,
              const TpOp* op = nullptr);

  // Runs a Kernel as a job, and then fills the call's results. The kernel may
  // outlive the call, so it must own all that it uses, apart from its
  // arguments.
  template <typename Body>
  void Execute(const TpContext* context, const TpCall& call, int64_t work,
               const Body& kernel) {
    Scratch<Parts> room(call.num_results);
    const std::span results(room.data, call.num_results);
    if (NeedsWatching(context, work)) {
      ExecuteWatched(context, call, work, kernel, results);
    } else {
      kernel(Scope{context}, call, results);
    }
    for (size_t k = 0; k < results.size(); ++k) {
      Fill(call.results[k], std::move(results[k]));
    }
  }

  // Waits until `tensor` is computed. If it is null, waits for all the work of
  // every component, even after one has failed.
  void Wait(const TpContext* context, const TpTensor* tensor);

  // Makes `parts` the payload of `slot`, and sets those of its unknown
  // dimensions on which all parts are known to agree.
  void Fill(TpTensor* slot, Parts parts) const;

 private:
  // The least work, summed over the components, that repays using threads:
  // about ten microseconds.
  static constexpr int64_t kHandOffWork = 1 << 15;
  // Work on one component that is long enough to interrupt: some milliseconds.
  static constexpr int64_t kLongWork = 1 << 22;

  // Zeroed elements, on the stack if they are few.
  template <typename T>
  struct Scratch {
    explicit Scratch(size_t size)
        : many(size > std::size(few) ? new T[size]() : nullptr),
          data(many ? many.get() : few) {}
    T few[4]{};
    const std::unique_ptr<T[]> many;
    T* const data;
  };

  void ForEachInParallel(const Scope& scope, size_t count,
                         const std::function<void(size_t, const Scope&)>& step);
  void ExecuteWatched(const TpContext* context, const TpCall& call,
                      int64_t work, Kernel kernel, std::span<Parts> results);

  TpDevice& device_;
  Fingerprints* const fingerprints_;
  std::vector<Component> list_;
  // The order in which a call that overwrites variables visits the components.
  // First come those that compile nothing, and so overwrite nothing. Then come
  // the other devices that are not CPUs, which may lack an op, and last the
  // CPUs. So when a component fails, usually nothing has been overwritten yet.
  std::array<std::vector<size_t>, 3> waves_;
  const double timeout_;
  const bool may_stall_;  // Some device inside is not a CPU.
  const int cpus_;
  support::ThreadPool pool_;
  Watchdog watchdog_;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COMPONENTS_H_
