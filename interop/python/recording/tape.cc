// Tapes over flat lists. tensorplug._gradients makes the public API of them.

#include <memory>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "interop/python/base/invoke.h"
#include "interop/python/base/open_tapes.h"
#include "interop/python/base/tensor.h"
#include "interop/python/module.h"
#include "interop/python/recording/callback.h"
#include "interop/python/recording/program.h"
#include "interop/python/recording/variable.h"

namespace tp::python {
namespace {

Tensor OrNull(nb::handle value, const char* caller) {
  return value.is_none() ? Tensor() : ToTensor(value, caller);
}

nb::object OrNone(Tensor tensor) {
  return tensor ? Wrap(std::move(tensor)) : nb::none();
}

class Tape {
 public:
  // A tape that watches no variables belongs to grad or jvp. Those watch views
  // that they made themselves, so its sources are private.
  Tape(bool persistent, bool variables, bool forward)
      : private_sources_(!variables) {
    Check(api->tape_new((persistent ? TP_TAPE_PERSISTENT : 0) |
                            (variables ? TP_TAPE_WATCH_VARIABLES : 0) |
                            (forward ? TP_TAPE_FORWARD : 0),
                        &tape_));
  }
  ~Tape() {
    KeepingError([&] { api->recorder_free(tape_); });
  }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  void Open() {
    if (open_) Raise(PyExc_RuntimeError, "the tape is recording already");
    open_ = Claim();
    self_ = nb::find(this);
    OpenRecorder(tape_);
    AddOpenTape(tape_, self_, private_sources_);
  }

  void Close() {
    if (!CloseRecorder(tape_)) {
      Raise(PyExc_RuntimeError, "the tape is not recording on this thread");
    }
    RemoveOpenTape(tape_);
    open_.reset();
    self_.reset();
  }

  void Watch(nb::handle value, nb::handle direction) {
    const Use use = Claim();
    const Tensor tensor = ToTensor(value, "watch");
    const Tensor tangent = OrNull(direction, "watch");
    Invoke(!tangent, [&] {
      return api->tape_watch(Context(), tape_, tensor.get(), tangent.get());
    });
    watched_[value.ptr()] = {nb::borrow(value), tensor};
    if (tangent) tangents_.push_back(tangent);
  }

  nb::list Gradient(const nb::list& values, const nb::list& cotangents,
                    const nb::list& wanted) {
    const Use use = Claim();
    const std::vector<Tensor> targets = ToTensors(values, "gradient");
    std::vector<Tensor> seeds(targets.size());
    for (size_t i = 0; i < seeds.size(); ++i) {
      seeds[i] = OrNull(cotangents[i], "gradient");
    }
    std::vector<Tensor> sources;
    std::vector<TpVariable*> variables;
    for (const nb::handle source : wanted) {
      if (TpVariable* variable = AsVariable(source)) {
        variables.push_back(variable);
      } else if (const auto found = watched_.find(source.ptr());
                 found != watched_.end()) {
        sources.push_back(found->second.second);
      } else {
        sources.push_back(ToTensor(source, "gradient"));
      }
    }
    std::vector<Tensor> gradients(wanted.size());
    const TpGradient request = {.struct_size = sizeof request,
                                .targets = Lend(targets),
                                .seeds = Lend(seeds).data,
                                .sources = Lend(sources),
                                .variables = variables.data(),
                                .num_variables = variables.size(),
                                .results = Out(gradients)};
    Invoke(false,
           [&] { return api->tape_gradient(Context(), tape_, &request); });
    seeds.insert(seeds.end(), targets.begin(), targets.end());
    Report({.inputs = Lend(seeds)}, gradients);
    nb::list in_order;
    size_t next[] = {0, sources.size()};
    for (const nb::handle source : wanted) {
      const size_t i = next[AsVariable(source) != nullptr ? 1 : 0]++;
      in_order.append(OrNone(std::move(gradients[i])));
    }
    return in_order;
  }

  nb::object Tangent(nb::handle value) {
    const Use use = Claim();
    const Tensor tensor = ToTensor(value, "tangent");
    std::vector<Tensor> inputs = tangents_;
    inputs.push_back(tensor);
    return OrNone(Reported(inputs, InvokeForTensor(false, api->tape_tangent,
                                                   tape_, tensor.get())));
  }

 private:
  struct Done {
    void operator()(Tape* tape) const { --tape->uses_; }
  };
  using Use = std::unique_ptr<Tape, Done>;

  // Calls release the GIL, and a recorder is for one thread at a time.
  Use Claim() {
    if (uses_ > 0 && user_ != std::this_thread::get_id()) {
      Raise(PyExc_RuntimeError, "the tape is in use on another thread");
    }
    user_ = std::this_thread::get_id();
    ++uses_;
    return Use(this);
  }

  TpRecorder* tape_ = nullptr;
  const bool private_sources_;
  std::thread::id user_;
  int uses_ = 0;
  Use open_;
  nb::object self_;  // While the thread's context points at it.
  // What each object held when it was watched, since a write may rebind it.
  std::unordered_map<PyObject*, std::pair<nb::object, Tensor>> watched_;
  std::vector<Tensor> tangents_;  // Those that it was given.
};

nb::list WithDerivative(nb::object backward, const nb::list& given,
                        const nb::list& made) {
  const std::vector<Tensor> inputs = ToTensors(given, "with_derivative");
  const std::vector<Tensor> outputs = ToTensors(made, "with_derivative");
  std::vector<Tensor> results(outputs.size());
  // The program keeps `backward` alive. A tape may outlive the program, so the
  // callback holds a weak proxy rather than a borrowed pointer.
  if (KeepInProgram(backward)) {
    backward = Own(PyWeakref_NewProxy(backward.ptr(), nullptr));
  }
  const TpCallback callback = ToCallback(std::move(backward));
  Invoke(false, [&] {
    return api->with_derivative(Context(), callback, Lend(inputs),
                                Lend(outputs), Out(results));
  });
  Report({.inputs = Lend(inputs)}, results);
  return WrapAll(results);
}

}  // namespace

void BindTapes(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Tape>(module, "Tape")
      .def(nb::init<bool, bool, bool>(), nb::kw_only(),
           nb::arg("persistent") = false, nb::arg("variables") = false,
           nb::arg("forward") = false)
      .def("__enter__", &Tape::Open)
      .def("__exit__", [](Tape& tape, const nb::args&) { tape.Close(); })
      .def("watch", &Tape::Watch, any, any)
      .def("gradient", &Tape::Gradient)
      .def("tangent", &Tape::Tangent, any);
  module.def("with_derivative", WithDerivative);
  module.def("is_tracked", [](nb::handle value) {
    return num_open_tapes != 0 &&
           IsTracked(ToTensor(value, "is_tracked").get());
  });
  module.def("check_untracked",
             [](nb::handle value, const char* caller, const char* becoming) {
               CheckUntracked(ToTensor(value, caller).get(), caller, becoming);
             });
}

}  // namespace tp::python
