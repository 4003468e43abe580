#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPONENTS_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPONENTS_H_

#include <functional>
#include <span>
#include <vector>

#include "plugins/parallel/workers.h"
#include "tensorplug/plugin.hpp"

namespace tensorplug::parallel {

// The payload of a parallel tensor. Nothing writes to its parts.
struct Tuple {
  static const Tuple& Of(const TpTensor* tensor) {
    return *static_cast<const Tuple*>(tensor->payload);
  }

  // Moves this into a slot, and sets the dimensions that the parts agree on.
  void Fill(TpTensor* slot) &&;

  std::vector<tp::Tensor> parts;
  bool replicated = false;  // The parts are known to be equal.
};

// The devices of a parallel device, and the way to do something on each.
class Components {
 public:
  // Makes part `i`, with that component's share of the threads.
  using Step = std::function<tp::Tensor(size_t i, const TpContext* context)>;

  explicit Components(const TpDevice& device);

  size_t size() const { return devices_.size(); }
  TpDevice* operator[](size_t i) const { return devices_[i]; }

  // Runs `step` for every component: side by side, unless each touches so few
  // `elements` that handing it to a thread would cost more. All finish before
  // the first failure is thrown, with its component's index and name.
  std::vector<tp::Tensor> Map(const TpContext* context, int64_t elements,
                              const Step& step);

 private:
  const std::span<TpDevice* const> devices_;
  const int cpus_;
  Workers workers_;
};

}  // namespace tensorplug::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPONENTS_H_
