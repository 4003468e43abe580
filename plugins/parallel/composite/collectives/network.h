#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_NETWORK_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_NETWORK_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/parallel/composite/watchdog.h"

namespace tp::parallel {

using Shape = std::vector<int64_t>;

// The other processes of a device that spans several, with one component each.
class Network {
 public:
  virtual ~Network() = default;

  // Waits for every process to come, checks that they all came for the same
  // `purpose`, and gives `body` everybody's `facts`, in order. The body may
  // then call one of the functions below, once. If it fails before that in any
  // process, it does in all, and the next meeting works.
  virtual void Meet(Patience patience, const std::string& purpose, Ints facts,
                    const std::function<void(Ints)>& body) = 0;
  // Takes the place of Meet in a process that has failed on its way there: the
  // others get `error`, and it does not wait for them.
  virtual void Excuse(Patience patience, const std::string& purpose, Ints facts,
                      const Error& error) = 0;

  // These take tensors on any plain device, and give them on the host.

  // `reduction` is sum, prod, min or max.
  virtual Tensor Reduce(const TpContext* context, const Tensor& x,
                        std::string_view reduction) = 0;
  // Elsewhere than in process `root`, `x` only supplies the dtype.
  virtual Tensor Broadcast(const TpContext* context, const Tensor& x,
                           const Shape& shape, size_t root) = 0;
  // Both lists have a run of one length for each process, in order, and so has
  // the result.
  virtual std::vector<Tensor> Exchange(const TpContext* context,
                                       std::span<const Tensor> outgoing,
                                       std::span<const Shape> incoming) = 0;
};

// As Python prints a tuple.
inline std::string ShapeText(Ints shape) {
  std::string text;
  for (const int64_t dim : shape) {
    text += (text.empty() ? "" : ", ") + std::to_string(dim);
  }
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_NETWORK_H_
