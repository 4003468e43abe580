// A piece that a plugin kept, to run on another device.

#ifndef TENSORPLUG_CORE_PROGRAM_PIECE_FUNCTION_H_
#define TENSORPLUG_CORE_PROGRAM_PIECE_FUNCTION_H_

#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "core/program/function.h"
#include "core/program/piece_graph.h"
#include "support/lru_cache.h"

namespace tensorplug {

// It is traced anew for each set of shapes.
class PieceFunction final : public TpFunction {
 public:
  // For so many sets of shapes, the compiled programs are kept.
  static constexpr size_t kMaxSignatures = 32;

  explicit PieceFunction(PieceGraph piece) : piece_(std::move(piece)) {}

  bool Accepts(Args args) const override;
  Status Call(const Context& context, Args args,
              std::span<TpTensor*> results) override;
  StatusOr<std::string> Text(const Context& context, TpStage stage,
                             TpFormat format) override;

 private:
  StatusOr<std::shared_ptr<Function>> FunctionFor(const Context& context,
                                                  Args args);
  StatusOr<std::shared_ptr<Function>> Specialize(const Context& context,
                                                 Args args) const;

  const PieceGraph piece_;
  std::mutex mutex_;
  tp::support::LruCache<std::shared_ptr<Function>> functions_{kMaxSignatures};
  std::shared_ptr<Function> last_;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_PROGRAM_PIECE_FUNCTION_H_
