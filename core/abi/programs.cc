// The C functions for variables and programs.

#include <memory>

#include "core/abi/noted.h"
#include "core/device/registry.h"
#include "core/program/function.h"
#include "core/program/trace.h"
#include "core/record/recorders.h"

namespace tensorplug {
namespace {

StatusOr<std::vector<Type>> TypesOf(const TpType* types, size_t count) {
  if (count > 0) TP_REQUIRE(types);
  std::vector<Type> checked;
  for (const TpType& type : std::span(types, count)) {
    TP_ASSIGN_OR_RETURN(checked.emplace_back(), Type::From(type));
  }
  return checked;
}

Status VariableNew(const TpContext* given, const TpTensor* value,
                   TpVariable** variable) {
  TP_REQUIRE(variable);
  TP_ASSIGN_OR_RETURN(Tensor * first, OnDevice(value));
  auto made = Variable::New(Context(given, kRecorded), *first);
  return Deliver("variable", first->device, std::move(made), variable);
}

Status VariableRead(const TpContext* given, TpVariable* variable,
                    TpTensor** result) {
  TP_REQUIRE(variable);
  TP_REQUIRE(result);
  auto value = Variable::From(variable)->Read(Context(given, kRecorded));
  return Deliver("read", variable->device, std::move(value), result);
}

Status VariableAssign(const TpContext* given, TpVariable* variable,
                      const TpTensor* value, bool add) {
  TP_REQUIRE(variable);
  TP_REQUIRE(value);
  const Status status = Variable::From(variable)->Assign(
      Context(given, kRecorded), *Tensor::From(value), add);
  return About(add ? "assign_add" : "assign", variable->device, status);
}

Status TraceBegin(const TpType* types, size_t num_args, TpLocator locator,
                  TpRecorder** trace, TpTensor** args) {
  TP_REQUIRE(trace);
  if (num_args > 0) TP_REQUIRE(args);
  auto made = std::make_unique<Trace>(locator);
  const auto add_arguments = [&]() -> StatusOr<Tensors> {
    TP_ASSIGN_OR_RETURN(const auto checked, TypesOf(types, num_args));
    Tensors traced;
    for (const Type& type : checked) traced.push_back(made->AddInput(type));
    return traced;
  };
  TP_RETURN_IF_ERROR(Deliver("trace", nullptr, add_arguments(), args));
  return HandOver(std::move(made), trace);
}

Status MarkReplaced(Program& program, std::span<const int32_t> replaces) {
  if (!program.reads.empty() || !program.writes.empty()) {
    return Invalid("a piece has no variables");
  }
  std::vector<bool> taken(program.num_args());
  for (const int32_t arg : replaces) {
    if (arg == TP_NO_VALUE) continue;
    if (arg < 0 || arg >= std::ssize(taken) || taken[arg]) {
      return Invalid("value {} is no argument, or is replaced twice", arg);
    }
    taken[arg] = true;
  }
  program.graph.replaces.assign(replaces.begin(), replaces.end());
  return OkStatus();
}

// `replaces` may be null.
Status TraceEndPiece(const TpContext* given, TpRecorder* recorder,
                     TpTensors results, const int32_t* replaces,
                     TpFunction** function) {
  TP_REQUIRE(recorder);
  TP_REQUIRE(function);
  const auto finish = [&]() -> StatusOr<std::unique_ptr<Function>> {
    Tracer* tracer = Recorder::From(recorder)->tracer();
    if (tracer == nullptr) return Invalid("the recorder is a tape");
    const Context context(given);
    const ContextWith within(context, *tracer);
    TP_ASSIGN_OR_RETURN(const Args returned, OnDevices(results));
    Tensors outputs;
    for (const TpTensor* result : returned) {
      outputs.emplace_back(Tensor::From(result));
      TP_RETURN_IF_ERROR(Refresh(within.get(), *outputs.back()));
    }
    TP_ASSIGN_OR_RETURN(Program program, tracer->Finish(outputs));
    if (replaces != nullptr) {
      TP_RETURN_IF_ERROR(MarkReplaced(program, {replaces, results.size}));
    }
    return std::make_unique<Function>(std::move(program));
  };
  return Deliver("trace", nullptr, finish(), function);
}

Status TraceEnd(const TpContext* given, TpRecorder* recorder, TpTensors results,
                TpFunction** function) {
  return TraceEndPiece(given, recorder, results, nullptr, function);
}

Status FunctionOf(const TpProgram* piece, TpDevice* device,
                  TpFunction** function) {
  TP_REQUIRE(piece);
  TP_REQUIRE(function);
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  return Deliver("function_of", nullptr, FunctionOfPiece(*piece, *home),
                 function);
}

Status FunctionCall(const TpContext* given, TpFunction* function,
                    TpTensors args, TpTensor** results, size_t num_results) {
  TP_REQUIRE(function);
  if (args.size > 0) TP_REQUIRE(args.data);
  if (num_results > 0) TP_REQUIRE(results);
  return function->Call(Context(given, kRecorded), {args.data, args.size},
                        {results, num_results});
}

Status FunctionText(const TpContext* given, TpFunction* function, TpStage stage,
                    TpFormat format, TpSink sink) {
  TP_REQUIRE(function);
  TP_REQUIRE(sink.write);
  TP_RETURN_IF_ERROR(CheckEnum("TpStage", stage, TP_STAGE_DEVICE));
  TP_RETURN_IF_ERROR(CheckEnum("TpFormat", format, TP_FORMAT_GRAPHVIZ));
  TP_ASSIGN_OR_RETURN(const std::string text,
                      function->Text(Context(given), stage, format));
  sink.write(sink.state, text.c_str());
  return OkStatus();
}

Status FunctionPlan(const TpContext* given, TpFunction* function,
                    TpTensors args) {
  TP_REQUIRE(function);
  if (args.size > 0) TP_REQUIRE(args.data);
  return function->PlanPieces(Context(given), {args.data, args.size});
}

Status HostCall(const TpContext* given, TpCallback function, TpTensors inputs,
                const TpType* types, TpTensor** results, size_t num_results) {
  const Ref<Callback> callback = Callback::Adopt(function);
  TP_REQUIRE(function.call);
  if (num_results > 0) TP_REQUIRE(results);
  const auto call = [&]() -> StatusOr<Tensors> {
    TP_ASSIGN_OR_RETURN(const Args args, OnDevices(inputs));
    TP_ASSIGN_OR_RETURN(callback->results, TypesOf(types, num_results));
    // What comes from the host is replicated.
    for (Type& type : callback->results) type.varies = 0;
    TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
    return RunInternal(given, BuiltIn<"host_call">(), *cpu, args, {},
                       callback.get());
  };
  return Deliver("host_call", nullptr, call(), results);
}

}  // namespace

void AddProgramFunctions(TpRuntime& table) {
  table.variable_new = Noted<VariableNew, const TpTensor*>;
  table.variable_read = Noted<VariableRead, TpVariable*>;
  table.variable_assign = Noted<VariableAssign, TpVariable*>;
  table.variable_release = [](TpVariable* variable) {
    if (variable != nullptr) Variable::From(variable)->Release();
  };
  table.trace_begin = Guarded<TraceBegin>;
  table.trace_end = Guarded<TraceEnd>;
  table.function_plan = Noted<FunctionPlan, TpFunction*>;
  table.trace_end_piece = Guarded<TraceEndPiece>;
  table.recorder_free = [](TpRecorder* recorder) {
    delete Recorder::From(recorder);
  };
  table.function_of = Guarded<FunctionOf>;
  table.function_accepts = [](const TpFunction* function, TpTensors args) {
    return function != nullptr && (args.data != nullptr || args.size == 0) &&
           function->Accepts({args.data, args.size});
  };
  table.function_call = Noted<FunctionCall, TpFunction*>;
  table.function_text = Guarded<FunctionText>;
  table.function_free = [](TpFunction* function) {
    Ref<TpFunction>::Adopt(function);
  };
  table.host_call = Noted<HostCall, TpTensors>;
}

}  // namespace tensorplug
