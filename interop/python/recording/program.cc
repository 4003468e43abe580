#include "interop/python/recording/program.h"

#include <frameobject.h>

#include <algorithm>
#include <string>
#include <string_view>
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

// Finds the place of the node that a front end is running, or else the
// innermost frame whose file is outside a folder.
class Locator {
 public:
  explicit Locator(const nb::str& folder)
      : folder_(folder),
        node_place_(nb::module_::import_("tensorplug._frames")
                        .attr("node_place")
                        .attr("get")) {}

  TpLocator get() {
    return {[](void* self) -> const char* {
              const Gil gil;
              try {
                return static_cast<Locator*>(self)->Locate();
              } catch (const std::exception&) {
                return nullptr;
              }
            },
            this};
  }

 private:
  template <typename T>
  static nb::object Steal(T* object) {
    return nb::steal(reinterpret_cast<PyObject*>(object));
  }

  const char* Locate() {
    if (const nb::object place = node_place_(); !place.is_none()) {
      code_.reset();
      text_ = nb::bytes(place.attr("encode")("utf-8", "replace")).c_str();
      return text_.c_str();
    }
    nb::object held = Steal(PyThreadState_GetFrame(PyThreadState_Get()));
    while (held.is_valid()) {
      auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
      PyCodeObject* code = PyFrame_GetCode(frame);
      const nb::object owner = Steal(code);
      PyObject* file = code->co_filename;
      if (PyUnicode_Tailmatch(file, folder_.ptr(), 0, PY_SSIZE_T_MAX, -1) ==
          0) {
        // Finding the line is slow, and one call often records many ops.
        const nb::object instruction = held.attr("f_lasti");
        if (owner.is(code_) && instruction.equal(instruction_)) {
          return text_.c_str();
        }
        code_.reset();
        const nb::object bytes =
            Own(PyUnicode_AsEncodedString(file, "utf-8", "replace"));
        const std::string_view path = PyBytes_AS_STRING(bytes.ptr());
        text_ = path.substr(path.rfind('/') + 1);
        text_ += ':';
        text_ += std::to_string(PyFrame_GetLineNumber(frame));
        code_ = owner;
        instruction_ = instruction;
        return text_.c_str();
      }
      held = Steal(PyFrame_GetBack(frame));
    }
    return nullptr;
  }

  nb::str folder_;
  nb::object node_place_;
  std::string text_;
  nb::object code_;  // With `instruction_`, the place that `text_` names.
  nb::object instruction_;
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
