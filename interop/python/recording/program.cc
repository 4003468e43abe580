#include "interop/python/recording/program.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/open_tapes.h"
#include "interop/python/base/tensor.h"
#include "interop/python/module.h"
#include "interop/python/ops/run.h"
#include "interop/python/recording/callback.h"
#include "interop/python/recording/locator.h"

namespace tp::python {
namespace {

// The types of a list of TensorSpecs and tensors.
class Types {
 public:
  explicit Types(const nb::list& specs) {
    shapes_.reserve(specs.size());
    for (const nb::handle spec : specs) {
      std::vector<int64_t>& shape = shapes_.emplace_back();
      for (const nb::handle dim : spec.attr("shape")) {
        shape.push_back(dim.is_none() ? TP_UNKNOWN_DIM
                                      : nb::cast<int64_t>(dim));
      }
      const bool uneven = std::ranges::count(shape, TP_UNKNOWN_DIM) != 0;
      types_.push_back(
          {.device = ToDevice(spec.attr("device")),
           .dtype = ToDtype(spec.attr("dtype"), "TensorSpec"),
           .varies = IsTensor(spec) ? Peek(spec)->varies : uint32_t{uneven},
           .shape = {shape.data(), shape.size()}});
    }
  }

  const TpType* data() const { return types_.data(); }
  size_t size() const { return types_.size(); }

 private:
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<TpType> types_;
};

// A trace that records the thread's calls while it lives.
class Trace {
 public:
  Trace(const Types& types, TpLocator locator, std::span<Tensor> args) {
    Check(api->trace_begin(types.data(), types.size(), locator, &recorder_,
                           Out(args)));
    OpenRecorder(recorder_);
    outer_ = std::exchange(innermost, this);
  }
  ~Trace() {
    innermost = outer_;
    CloseRecorder(recorder_);
    api->recorder_free(recorder_);
  }
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  TpRecorder* get() const { return recorder_; }

  static inline thread_local Trace* innermost = nullptr;
  nb::list functions;  // Those of KeepInProgram.

 private:
  TpRecorder* recorder_ = nullptr;
  Trace* outer_;
};

nb::tuple TraceFunction(const nb::list& specs, nb::handle body,
                        const nb::str& package_folder) {
  const Types types(specs);
  Locator locator(package_folder);
  std::vector<Tensor> args(types.size());
  const Trace trace(types, locator.get(), args);
  const uint64_t work_before = work_done;
  const std::vector<Tensor> results = ToTensors(body(WrapAll(args)), "jit");
  // A result may be a copy of an argument or of a captured tensor.
  const auto brief = [](const Tensor& result) { return IsBrief(result.get()); };
  const bool small = work_done - work_before < kLongWork &&
                     std::ranges::all_of(results, brief);
  TpFunction* function = nullptr;
  Check(api->trace_end(Context(), trace.get(), Lend(results), &function));
  return nb::make_tuple(Program(function, results.size(), small),
                        trace.functions);
}

nb::list HostCall(nb::handle function, const nb::list& inputs,
                  const nb::list& specs) {
  const std::vector<Tensor> tensors = ToTensors(inputs, "host_call");
  const Types types(specs);
  KeepInProgram(function);
  std::vector<Tensor> results(types.size());
  Invoke(false, [&] {
    return api->host_call(Context(), LendCallback(function), Lend(tensors),
                          types.data(), Out(results), results.size());
  });
  Report({.inputs = Lend(tensors)}, results);
  return WrapAll(results);
}

}  // namespace

void Program::Run(TpTensors args, TpTensor** results, bool recording) {
  const auto call = [&] {
    return api->function_call(Context(), function_.get(), args, results,
                              num_results_);
  };
  // Under a tape it may be compiled again, with its derivative.
  const bool brief = small_ && compiled_ && !recording;
  if (brief && num_open_tapes == 0) {
    Invoke(true, call);
    return;
  }
  const std::vector<Tensor> held(args.data, args.data + args.size);
  Invoke(brief, call);
  compiled_ |= !recording;
  if (num_open_tapes != 0) {
    ReportToOtherTapes({.function = function_.get(), .inputs = Lend(held)},
                       {results, num_results_});
  }
}

void Program::Plan(const nb::list& args) const {
  const std::vector<Tensor> held = ToTensors(args, "ir");
  Invoke(false, [&] {
    return api->function_plan(Context(), function_.get(), Lend(held));
  });
}

nb::object Program::Text(int stage, int format) const {
  return InvokeForText(api->function_text, function_.get(),
                       static_cast<TpStage>(stage),
                       static_cast<TpFormat>(format));
}

bool IsTracing() { return Trace::innermost != nullptr; }

bool KeepInProgram(nb::handle function) {
  if (Trace::innermost == nullptr) return false;
  Trace::innermost->functions.append(function);
  return true;
}

void BindTracing(nb::module_& module) {
  nb::class_<Program>(module, "Program", nb::is_final())
      .def("plan", &Program::Plan)
      .def("text", &Program::Text);
  module.def("trace", TraceFunction);
  module.def("host_call", HostCall);
  module.def("is_recording", IsRecording);
  module.def(
      "is_traced",
      [](nb::handle value) {
        return IsTensor(value) && (Peek(value)->flags & TP_TENSOR_TRACED) != 0;
      },
      nb::arg().none());
}

}  // namespace tp::python
