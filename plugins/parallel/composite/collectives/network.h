#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_NETWORK_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_NETWORK_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/parallel/composite/deadline.h"
#include "plugins/parallel/composite/fingerprints.h"

namespace tp::parallel {

using Shape = std::vector<int64_t>;

// The other processes of a device that spans several, each with one component.
//
// A transfer hangs or garbles data unless every process takes part in it alike.
// So each happens inside a Rendezvous, which first makes sure that all
// processes have come for the same call, and afterwards leaves them in step
// whatever fails.
class Network {
 public:
  virtual ~Network() = default;

  // The fingerprints that a rendezvous compares, or null if there is only one
  // process.
  virtual Fingerprints* fingerprints() = 0;

  // Waits for every process, checks that all give the same `signature`, and
  // calls `body` with the `shapes` of all processes, in order. The body may
  // make one call of Reduce, Broadcast or Exchange. If it fails before that
  // call in any process, the rendezvous fails in all of them, and the next one
  // works.
  virtual void Rendezvous(Deadline deadline, const std::string& signature,
                          Ints shapes,
                          const std::function<void(Ints)>& body) = 0;
  // Replaces Rendezvous in a process that failed before it got there. The other
  // processes get `error`, and this one does not wait for them.
  virtual void AnnounceFailure(Deadline deadline, const Error& error) = 0;

  // These take tensors on any plain device, and give them on the host.

  // `reduction` is sum, prod, min or max.
  virtual Tensor Reduce(const TpContext* context, const Tensor& x,
                        std::string_view reduction) = 0;
  // In every process but `root`, `x` only supplies the dtype.
  virtual Tensor Broadcast(const TpContext* context, const Tensor& x,
                           const Shape& shape, size_t root) = 0;
  // Sends the same number of tensors to each process, and receives as many from
  // each. `outgoing`, `incoming` and the result are all in the order of the
  // processes.
  virtual std::vector<Tensor> Exchange(const TpContext* context,
                                       std::span<const Tensor> outgoing,
                                       std::span<const Shape> incoming) = 0;
};

// As Python prints a tuple.
inline std::string TupleText(Ints shape) {
  std::string text;
  for (const int64_t dim : shape) {
    text += (text.empty() ? "" : ", ") + std::to_string(dim);
  }
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_NETWORK_H_
