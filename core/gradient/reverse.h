// Reverse mode: a tape that keeps calls, and later runs their derivatives from
// the last to the first.

#ifndef TENSORPLUG_CORE_GRADIENT_REVERSE_H_
#define TENSORPLUG_CORE_GRADIENT_REVERSE_H_

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/gradient/ledger.h"
#include "core/gradient/pullback.h"
#include "core/program/variable.h"
#include "core/record/recorder.h"

namespace tensorplug {

class ReverseTape final : public Tape {
 public:
  struct Request {
    Args targets;
    Args seeds;  // Empty, or one for each target. Null stands for ones.
    Args sources;
    std::span<TpVariable* const> variables;
    // Each part of a tensor on a composite device is a value of its own, so a
    // replicated target counts once for each component.
    bool by_parts = false;
  };

  // `flags` are TP_TAPE_*.
  explicit ReverseTape(uint32_t flags);
  ~ReverseTape() override;

  Status Watch(const Context& context, Tensor& tensor);
  // A gradient, or null, for each source and then for each variable. They may
  // share memory with each other and with the seeds. At a level where a source
  // and the targets are replicated, each component gets the whole gradient, and
  // elsewhere that of its own part.
  StatusOr<Tensors> Gradient(const Context& context, const Request& request);

  bool Tracks(const Tensor& tensor) const override;
  Status Record(const Context& outer, const Call& call,
                std::span<const TensorRef> results) override;
  Status RecordRead(const Context& outer, Variable& variable,
                    Tensor& value) override;
  void RecordWrite(Tensor& written) override;

 private:
  struct Node;
  class Pass;

  struct Reads {
    Ref<Variable> variable;
    std::vector<uint64_t> ids;
    uint32_t varies = 0;  // As any of them does.
  };

  const uint32_t flags_;
  bool spent_ = false;
  Ledger ledger_;
  // In order, and linked only by ids, so that nothing recurses.
  std::vector<std::shared_ptr<const Node>> nodes_;
  std::unordered_map<const TpVariable*, Reads> reads_;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_GRADIENT_REVERSE_H_
