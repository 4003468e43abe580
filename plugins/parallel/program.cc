#include "plugins/parallel/program.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <string>

namespace tensorplug::parallel {

using tp::api;

Program::Program(Components& components, const TpProgram& piece)
    : components_(components),
      functions_(std::make_shared<std::vector<std::shared_ptr<TpFunction>>>()) {
  for (size_t i = 0; i < components.size(); ++i) {
    TpFunction* function = nullptr;
    tp::Check(api->function_of(&piece, components[i].device, &function));
    functions_->emplace_back(function, api->function_free);
  }
  for (const TpValue* value : std::span(piece.values, piece.num_values)) {
    int64_t elements = 1;
    for (const int64_t dim : tp::ShapeOf(*value)) {
      elements *= std::max<int64_t>(dim, 1);
    }
    work_ += std::min<int64_t>(elements, INT32_MAX);
  }
  // Beside its elements, an op costs as much as some hundreds of them.
  work_ += 256 * static_cast<int64_t>(piece.num_nodes);
  replaces_ = std::any_of(piece.replaces, piece.replaces + piece.num_results,
                          [](int32_t arg) { return arg != TP_NO_VALUE; });
}

void Program::Run(const TpContext* context, const TpCall* call) const {
  const int64_t work = work_ + components_.Work(*call);
  // Set once a component may have overwritten what the run replaces.
  const auto spoiled = std::make_shared<std::atomic<bool>>(false);
  const auto kernel = [&components = components_, functions = functions_, work,
                       spoiled](const Scope& scope, const TpCall& own,
                                std::span<Parts> results) {
    components.FanOut(
        scope, own, work, results,
        [&](size_t i, const TpContext* share, const TpCall& inner) {
          TpError* error = api->function_call(share, (*functions)[i].get(),
                                              {inner.inputs, inner.num_inputs},
                                              inner.results, inner.num_results);
          if (error == nullptr || error->code == TP_DATA_LOSS) *spoiled = true;
          return error;
        });
  };
  try {
    components_.Execute(context, *call, work, kernel);
  } catch (const tp::Error& error) {
    const bool given_up =
        error.code() == TP_DEADLINE_EXCEEDED || error.code() == TP_CANCELLED;
    if (!replaces_ || !(*spoiled || given_up)) throw;
    throw tp::Error(TP_DATA_LOSS, error.what());
  }
}

void Program::Text(const TpContext* context, TpSink sink) const {
  for (size_t i = 0; i < components_.size(); ++i) {
    std::string text = "on " + components_[i].label + ":\n";
    tp::Check(api->function_text(context, (*functions_)[i].get(),
                                 TP_STAGE_DEVICE, TP_FORMAT_TEXT,
                                 tp::SinkTo(text)));
    sink.write(sink.state, text.c_str());
  }
}

}  // namespace tensorplug::parallel
