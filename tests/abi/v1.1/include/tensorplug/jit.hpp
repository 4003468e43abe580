// The C++ layer for programs and variables.
//
//   tp::Variable total(x);
//   tp::Jit step([&](const tp::Tensors& args) -> tp::Tensors {
//     total.AssignAdd(args[0] * 2);
//     return {total.Read() + 1};
//   });
//   tp::Tensor y = step({x})[0];

#ifndef TENSORPLUG_JIT_HPP_
#define TENSORPLUG_JIT_HPP_

#include <algorithm>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tensorplug/plugin.hpp"
#include "tensorplug/runtime.hpp"

namespace tp {

using Tensors = std::vector<Tensor>;
// Its calls are recorded through current_context.
using Body = std::function<Tensors(const Tensors&)>;

// A cell that holds a tensor. Any thread may use it.
class Variable {
 public:
  explicit Variable(const Tensor& value,
                    const TpContext* context = current_context) {
    TpVariable* cell = nullptr;
    Check(api->variable_new(context, value.get(), &cell));
    cell_.reset(cell);
  }

  // No later write changes the result.
  Tensor Read(const TpContext* context = current_context) const {
    Tensor value;
    Check(api->variable_read(context, get(), value.out()));
    return value;
  }
  void Assign(const Tensor& value, const TpContext* context = current_context) {
    Check(api->variable_assign(context, get(), value.get(), false));
  }
  void AssignAdd(const Tensor& value,
                 const TpContext* context = current_context) {
    Check(api->variable_assign(context, get(), value.get(), true));
  }

  TpVariable* get() const { return cell_.get(); }
  const TpVariable* operator->() const { return get(); }

 private:
  std::unique_ptr<TpVariable, void (*)(TpVariable*)> cell_{
      nullptr, api->variable_release};
};

// What `body` throws comes back as a tp::Error.
inline TpCallback ToCallback(Body body) {
  const auto call = [](void* state, const TpContext* context, TpTensors inputs,
                       TpTensor** results, size_t num_results) {
    return Guard([&] {
      const ContextScope scope(context);
      Tensors made = (*static_cast<Body*>(state))(
          Tensors(inputs.data, inputs.data + inputs.size));
      if (made.size() != num_results) {
        throw Error(TP_INVALID_ARGUMENT,
                    "expected " + std::to_string(num_results) +
                        " results, got " + std::to_string(made.size()));
      }
      for (Tensor& result : made) *results++ = result.release();
    });
  };
  return {call, new Body(std::move(body)),
          [](void* state) { delete static_cast<Body*>(state); }};
}

// Runs `body` on CPU copies of `inputs`: at once, or at every run of the
// program that is being traced. Its results have `types`.
inline Tensors HostCall(Body body, const Tensors& inputs,
                        const std::vector<TpType>& types = {},
                        const TpContext* context = current_context) {
  Tensors results(types.size());
  Check(api->host_call(context, ToCallback(std::move(body)), Lend(inputs),
                       types.data(), Out(results), results.size()));
  return results;
}

// Runs a body as a compiled program, which is traced once for each signature:
// the device, dtype and shape of each argument. Any thread may call it.
class Jit {
 public:
  // Keeps the `capacity` programs that were used last.
  explicit Jit(Body body, size_t capacity = 64) : body_(std::move(body)) {
    TpCache* cache = nullptr;
    Check(api->cache_new(std::max<size_t>(capacity, 1), &cache));
    cache_.reset(cache);
  }

  // Under a trace, and a tape that must see each op, this calls the body
  // itself.
  Tensors operator()(const Tensors& args,
                     const TpContext* context = current_context) const {
    TpLookup found{};
    const auto find = [&] {
      Check(api->cache_find(context, cache_.get(), {}, Lend(args), &found));
      return found.run_body || found.function != nullptr;
    };
    while (!find()) {
      std::vector<TpType> types;
      types.reserve(args.size());
      for (const Tensor& arg : args) types.push_back(TypeOf(*arg.get()));
      const auto [function, num_results] = Trace(types, context);
      intptr_t dropped = 0;
      Check(api->cache_add(context, cache_.get(), {}, Lend(args),
                           function.get(), num_results, &dropped));
    }
    const Function function(found.function, api->function_free);
    if (found.run_body) return RunBody(function.get(), args, context);
    Tensors results(static_cast<size_t>(found.note));
    Check(api->function_call(context, function.get(), Lend(args), Out(results),
                             results.size()));
    return results;
  }

  // The program for arguments of these types; see TypeOf.
  std::string Ir(const std::vector<TpType>& types,
                 TpStage stage = TP_STAGE_OPTIMIZED,
                 TpFormat format = TP_FORMAT_TEXT,
                 const TpContext* context = current_context) const {
    std::string text;
    Check(api->function_text(context, Trace(types, context).first.get(), stage,
                             format, SinkTo(text)));
    return text;
  }

 private:
  using Function = std::unique_ptr<TpFunction, void (*)(TpFunction*)>;

  Tensors RunBody(TpFunction* function, const Tensors& args,
                  const TpContext* context) const {
    const ContextScope scope(context);
    if (function == nullptr) return body_(args);
    Tensors results;
    std::exception_ptr thrown;
    auto run = [&]() noexcept -> TpError* {
      try {
        results = body_(args);
        // A device may report a failure late, and nothing must be stored then.
        for (const Tensor& result : results) {
          if (result) Check(api->wait(context, nullptr, result.get()));
        }
        return nullptr;
      } catch (...) {
        thrown = std::current_exception();
        return api->error_new(TP_UNKNOWN, "the function threw an exception");
      }
    };
    TpError* error = api->function_run_body(
        context, function,
        [](void* body) { return (*static_cast<decltype(run)*>(body))(); },
        &run);
    if (thrown) {
      api->error_free(error);
      std::rethrow_exception(thrown);
    }
    Check(error);
    return results;
  }

  // Gives the function and the number of its results.
  std::pair<Function, intptr_t> Trace(const std::vector<TpType>& types,
                                      const TpContext* context) const {
    TpContext child{};
    child.struct_size = sizeof child;
    child.parent = context;
    Tensors args(types.size());
    Check(api->trace_begin(types.data(), types.size(), {}, &child.recorder,
                           Out(args)));
    const std::unique_ptr<TpRecorder, void (*)(TpRecorder*)> trace(
        child.recorder, api->recorder_free);
    const ContextScope scope(&child);
    const Tensors results = body_(args);
    TpFunction* function = nullptr;
    Check(api->trace_end(&child, trace.get(), Lend(results), &function));
    return {Function(function, api->function_free), std::ssize(results)};
  }

  struct FreeCache {
    void operator()(TpCache* cache) const { api->cache_free(cache); }
  };

  Body body_;
  std::unique_ptr<TpCache, FreeCache> cache_;
};

}  // namespace tp

#endif  // TENSORPLUG_JIT_HPP_
