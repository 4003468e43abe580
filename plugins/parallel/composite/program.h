#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_PROGRAM_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_PROGRAM_H_

#include <cstdint>
#include <exception>
#include <memory>
#include <vector>

#include "plugins/parallel/composite/components.h"
#include "support/data_loss.h"

namespace tp::parallel {

// A piece of a program between collectives, which each component compiles and
// runs for itself.
//
// A run may overwrite the buffers of variables. The runtime has then done all
// that can fail for its input, and nothing stops the run. If a device fails
// after some component may have overwritten its part, the parts of a variable
// no longer belong together, and the error becomes TP_DATA_LOSS.
class Program {
 public:
  Program(Components& components, const TpProgram& piece);

  void Run(const TpContext* context, const TpCall* call) const;
  void Text(const TpContext* context, TpSink sink) const;

 private:
  Components& components_;
  const TpProgram& piece_;
  // One for each component. They are shared with any abandoned run.
  std::shared_ptr<std::vector<std::shared_ptr<TpFunction>>> functions_;
  int64_t work_ = 0;
  bool replaces_ = false;
  const support::DataLoss data_loss_;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_PROGRAM_H_
