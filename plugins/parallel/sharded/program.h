#ifndef TENSORPLUG_PLUGINS_PARALLEL_SHARDED_PROGRAM_H_
#define TENSORPLUG_PLUGINS_PARALLEL_SHARDED_PROGRAM_H_

#include <forward_list>
#include <memory>
#include <mutex>
#include <string>

#include "plugins/parallel/sharded/steps.h"
#include "support/data_loss.h"
#include "support/lru_cache.h"

namespace tp::sharded {

// A piece of a program. A type says nothing of how a tensor is split, so the
// piece is planned when it first runs on arguments with given layouts: its
// steps are traced into a function of the mesh, which is kept.
class Program {
 public:
  Program(const Mesh& mesh, TpDevice& device, const TpProgram& piece)
      : mesh_(mesh), device_(device), piece_(piece) {}

  void Run(const TpContext* context, const TpCall* call);
  // The parts of its results are traced tensors, which have only types.
  void Plan(const TpContext* context, const TpCall* call);
  // Shows the plan that was used last.
  void Text(const TpContext* context, TpSink sink);

 private:
  struct Planned {
    std::unique_ptr<TpFunction, void (*)(TpFunction*)> function = {
        nullptr, api->function_free};
    Values results;  // With traced parts.
    Notes notes;
    std::string layouts;  // Of the arguments and results, for people.
  };
  using Changed = std::forward_list<Value>;
  static constexpr size_t kMaxPlans = 16;

  // Also gives the arguments of the plan's function, which borrow from `call`
  // or from `changed`.
  std::shared_ptr<const Planned> PlanFor(const TpContext* context,
                                         const TpCall& call, Changed& changed,
                                         Steps::Borrowed& parts);
  std::shared_ptr<const Planned> MakePlan(const TpContext* context,
                                          Values args) const;

  const Mesh& mesh_;
  TpDevice& device_;
  const TpProgram& piece_;
  const support::DataLoss data_loss_;
  std::mutex lock_;
  support::LruCache<std::shared_ptr<const Planned>> plans_{kMaxPlans};
};

// Makes `value` the payload of a slot.
void FillSlot(TpTensor* slot, Value value);

}  // namespace tp::sharded

#endif  // TENSORPLUG_PLUGINS_PARALLEL_SHARDED_PROGRAM_H_
