// What tensorplug.fallback and tensorplug.profile are made of.

#include <string>
#include <vector>

#include "interop/python/base/device.h"
#include "interop/python/base/invoke.h"
#include "interop/python/module.h"

namespace tp::python {
namespace {

nb::dict FallbackCounts() {
  struct Row {
    std::string op;
    std::string device;
    int64_t count;
  };
  std::vector<Row> rows;
  Check(api->fallback_list(
      [](void* state, const char* op, const char* device, int64_t count) {
        static_cast<std::vector<Row>*>(state)->push_back({op, device, count});
      },
      &rows));
  nb::dict counts;
  for (const Row& row : rows) {
    counts[nb::make_tuple(row.op.c_str(), row.device.c_str())] = row.count;
  }
  return counts;
}

nb::object ProfileFallback(const char* op, nb::handle device,
                           const char* inputs, nb::handle function) {
  struct Body {
    nb::handle function;
    nb::object result;
  } body = {function, {}};
  const auto run = [](void* state) -> TpError* {
    const Gil gil;
    Body& body = *static_cast<Body*>(state);
    body.result = nb::steal(PyObject_CallNoArgs(body.function.ptr()));
    return body.result.is_valid() ? nullptr : ErrorForException();
  };
  TpDevice* home = ToDevice(device);
  Invoke(false,
         [&] { return api->profile_fallback(op, home, inputs, run, &body); });
  return body.result;
}

}  // namespace

void BindScopes(nb::module_& module) {
  thread_local std::vector<TpFallback> outer;
  module.def("push_fallback", [](bool allowed) {
    outer.push_back(Context()->fallback);
    Context()->fallback = allowed ? TP_FALLBACK_ALLOW : TP_FALLBACK_FORBID;
  });
  module.def("pop_fallback", [] {
    if (outer.empty()) {
      Raise(PyExc_RuntimeError, "fallback: the block began on another thread");
    }
    Context()->fallback = outer.back();
    outer.pop_back();
  });
  module.def("allows_fallback", [] {
    const TpContext* link = Context();
    while (link->fallback == TP_FALLBACK_INHERIT && link->parent != nullptr) {
      link = link->parent;
    }
    return link->fallback != TP_FALLBACK_FORBID;
  });
  // For a front end's arithmetic on shapes: no trace or tape sees the call.
  module.def("outside_trace", [](nb::handle function) {
    const Scope scope(nullptr);
    return function();
  });
  module.def("fallback_counts", FallbackCounts);
  module.def("profile_fallback", ProfileFallback);
  module.def("profile_start", [](bool with_trace) {
    Check(with_trace ? api->profile_start() : api->profile_start_table());
  });
  module.def("profile_table", [] {
    return InvokeForText(
        [](const TpContext*, TpSink sink) { return api->profile_table(sink); });
  });
  module.def("profile_stop", [] {
    std::string trace;
    Invoke(false, [&] { return api->profile_stop(SinkTo(trace)); });
    return nb::bytes(trace.data(), trace.size());
  });
}

}  // namespace tp::python
