#include "plugins/parallel/composite/program.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <span>
#include <string>

namespace tp::parallel {

using support::ImpliesOverwrite;

Program::Program(Components& components, const TpProgram& piece)
    : components_(components),
      piece_(piece),
      functions_(std::make_shared<std::vector<std::shared_ptr<TpFunction>>>()) {
  functions_->reserve(components.size());
  for (size_t i = 0; i < components.size(); ++i) {
    TpFunction* function = nullptr;
    Check(api->function_of(&piece, components[i].device, &function));
    functions_->emplace_back(function, api->function_free);
  }
  for (const TpValue* value : std::span(piece.values, piece.num_values)) {
    int64_t elements = 1;
    for (const int64_t dim : ShapeOf(*value)) {
      elements *= std::max<int64_t>(dim, 1);
    }
    work_ += std::min<int64_t>(elements, INT32_MAX);
  }
  // The fixed cost of an op equals that of some hundreds of elements.
  work_ += 256 * static_cast<int64_t>(piece.num_nodes);
  replaces_ = std::any_of(piece.replaces, piece.replaces + piece.num_results,
                          [](int32_t arg) { return arg != TP_NO_VALUE; });
}

void Program::Run(const TpContext* context, const TpCall* call) const {
  const int64_t work = work_ + components_.Work(*call);
  // Set once a component may have overwritten what the run replaces.
  const auto overwritten = std::make_shared<std::atomic<bool>>(false);
  const auto kernel = [&components = components_, functions = functions_, work,
                       overwritten](const Scope& scope, const TpCall& own,
                                    std::span<Parts> results) {
    components.FanOut(
        scope, own, work, results,
        [&](size_t i, const TpContext* share, const TpCall& inner) {
          TpError* error = api->function_call(share, (*functions)[i].get(),
                                              {inner.inputs, inner.num_inputs},
                                              inner.results, inner.num_results);
          if (Compiles(*inner.device) &&
              (error == nullptr || ImpliesOverwrite(error->code))) {
            *overwritten = true;
          }
          return error;
        });
  };
  try {
    components_.Execute(context, *call, work, kernel);
    if (Fingerprints* prints = components_.fingerprints()) {
      prints->NoteProgram(piece_, *call);
    }
  } catch (const Error& error) {
    if (!replaces_ || !*overwritten || ImpliesOverwrite(error.code())) throw;
    throw data_loss_.Because(error);
  } catch (const std::exception& error) {
    if (!replaces_ || !*overwritten) throw;
    throw data_loss_.Because(error);
  }
}

void Program::Text(const TpContext* context, TpSink sink) const {
  for (size_t i = 0; i < components_.size(); ++i) {
    std::string text = "on " + components_[i].label + ":\n";
    Check(api->function_text(context, (*functions_)[i].get(), TP_STAGE_DEVICE,
                             TP_FORMAT_TEXT, SinkTo(text)));
    sink.write(sink.state, text.c_str());
  }
}

}  // namespace tp::parallel
