#include "plugins/tpu/device/executable.h"

#include <fmt/format.h>

#include <algorithm>
#include <new>
#include <span>
#include <utility>

#include "plugins/tpu/device/inputs.h"
#include "plugins/tpu/lowering/cudnn_attention.h"

namespace tp::tpu {
namespace {

// The op's name and dtypes, which decide whether a library implements it.
std::string OpAndDtypes(const TpProgram& one_op) {
  std::string text = one_op.nodes[0]->op->name;
  const TpValue& first = *one_op.values[0];
  const TpValue& last = *one_op.values[one_op.num_values - 1];
  return text + api->dtype_name(first.dtype) + api->dtype_name(last.dtype);
}

}  // namespace

Executable::Executable(Chip& chip, const TpProgram& program,
                       const Target& target)
    : chip_(chip),
      program_(program),
      target_(target),
      is_one_op_(IsOneOp(program)) {
  for (const int32_t arg : std::span(program.replaces, program.num_results)) {
    if (arg != TP_NO_VALUE) donated_.push_back(arg);
  }
  if (!is_one_op_) {
    ExactForm();
    return;
  }
  const TpNode& node = *program.nodes[0];
  if (BeginsPadding(program)) {
    const TpValue& result = *program.values[node.result];
    growing_ =
        chip.client.growth.Note(node.op->name, result.dtype, ShapeOf(result));
  }
  // An op can be declined now, but not when it runs. So the first op with this
  // name and these dtypes is compiled at once.
  chip.client.compiler.Once(OpAndDtypes(program), [&] { ExactForm(); });
}

const Executable::Form& Executable::FormFor(
    const std::vector<AxisSet>& padded_arguments) {
  const std::lock_guard lock(mutex_);
  for (const auto& form : forms_) {
    if (form->padded_arguments == padded_arguments) return *form;
  }
  auto form = std::make_unique<Form>(Form{padded_arguments});
  try {
    Compile(*form, target_);
  } catch (const Error& error) {
    // Only the compiler knows which GPUs and shapes its cuDNN supports. So if a
    // module that calls cuDNN fails to compile, try again without it.
    if (error.code() == TP_RESOURCE_EXHAUSTED || form->module == nullptr ||
        !CallsCudnn(*form->module))
      throw;
    form->numbers.clear();
    Target plain = target_;
    plain.has_cudnn = false;
    Compile(*form, plain);
  }
  return *forms_.emplace_back(std::move(form));
}

void Executable::Compile(Form& form, const Target& target) {
  if (!is_one_op_) {
    form.module = std::make_shared<Module>(Lower(program_, target));
  } else if (auto op = LowerOneOp(program_, target, form.padded_arguments,
                                  growing_)) {
    form.module = std::make_shared<Module>(std::move(op->module));
    form.padded_result = op->padded;
  } else {
    return;
  }
  form.loaded = chip_.client.compiler.Compile(form.module->code);
  for (const auto& [dtype, value] : form.module->numbers) {
    form.numbers.push_back(chip_.Upload(&value, dtype, {}));
  }
}

const Executable::Form& Executable::ExactForm() {
  return FormFor(std::vector<AxisSet>(program_.num_args));
}

void Executable::Run(const TpContext* context, const TpCall* call) {
  try {
    Launch(context, *call);
  } catch (const Error& error) {
    if (LostArguments(*call)) throw Error(TP_DATA_LOSS, error.what());
    if (error.code() != TP_DECLINED) throw;
    throw Error(TP_UNIMPLEMENTED, error.what());
  } catch (const std::bad_alloc&) {
    if (!LostArguments(*call)) throw;
    throw Error(TP_DATA_LOSS, "out of host memory");
  }
}

void Executable::Launch(const TpContext* context, const TpCall& call) {
  const std::span arguments(call.inputs, call.num_inputs);
  std::vector<std::shared_ptr<Storage>> storages;
  std::vector<AxisSet> padded;
  const auto choose_form = [&](bool exact) {
    storages.clear();
    padded.clear();
    for (const TpTensor* x : arguments) {
      Buffer& buffer = Buffer::Of(*x);
      storages.push_back(exact ? buffer.Exact(*x) : buffer.Current());
      padded.push_back(storages.back()->padded());
    }
    return &FormFor(padded);
  };
  const Form* form = choose_form(!is_one_op_);
  if (form->module == nullptr) form = choose_form(true);

  // A bad value must not take the place of a good one.
  if (!donated_.empty()) {
    for (const TpTensor* x : arguments)
      Buffer::Of(*x).checks().Resolve(context);
  }
  std::vector<int64_t> kept;
  for (const int64_t arg : donated_) {
    // The argument is donated, so any library that it was exported to has
    // released it. On a GPU it stays shared, since that library's work on it
    // may still be queued.
    if (!chip_.streams) storages[arg]->Unshare();
    if (storages[arg]->address() != nullptr) kept.push_back(arg);
  }
  Inputs inputs(chip_);
  for (size_t i = 0; i < arguments.size(); ++i) {
    inputs.Add(*arguments[i], std::move(storages[i]));
  }
  for (const auto& number : form->numbers) inputs.Add(number.get());

  const bool reports = !form->module->requirements.empty();
  auto results = chip_.Run(form->loaded, inputs.handles(),
                           call.num_results + (reports ? 1 : 0), kept);
  // Once arguments are donated, an interruption would lose them.
  inputs.Queued(donated_.empty() ? context : nullptr, chip_, results[0].get());
  PendingChecks checks = inputs.checks();
  if (reports) {
    auto work = std::make_shared<Work>(std::move(results.back()), form->module);
    if (donated_.empty()) {
      chip_.backlog.Add(work);
      checks.Add(std::move(work));
    } else if (const auto& failure = work->Outcome()) {
      if (work->broke_requirement()) GiveBack(call, results, kept);
      throw Error(*failure);
    }
  }
  for (size_t i = 0; i < call.num_results; ++i) {
    call.results[i]->payload = new Buffer(
        chip_,
        std::make_shared<Storage>(std::move(results[i]), form->padded_result),
        checks);
  }
}

// Restores the donated arguments after a failed run, whose results hold the
// arguments' old elements. See lowering/rollback.h.
void Executable::GiveBack(const TpCall& call,
                          std::span<Owned<pjrt::Buffer>> results,
                          Ints kept) const {
  for (size_t i = 0; i < call.num_results; ++i) {
    const int32_t arg = program_.replaces[i];
    if (arg == TP_NO_VALUE || std::ranges::count(kept, arg) > 0) continue;
    Buffer::Of(*call.inputs[arg])
        .Restore(std::make_shared<Storage>(std::move(results[i])));
  }
}

bool Executable::LostArguments(const TpCall& call) const {
  return std::ranges::any_of(donated_, [&](int64_t arg) {
    const auto state = chip_.library.Try(pjrt::Buffer_IsDeleted{
        Buffer::Of(*call.inputs[arg]).Current()->handle()});
    return !state || state->is_deleted;
  });
}

void Executable::Text(const TpContext*, TpSink sink) {
  const Form& form = ExactForm();
  const std::string text =
      fmt::format("// compiled for {}\n{}{}", chip_.kind,
                  MemoryComment(chip_.client.compiler.Unloaded(form.loaded)),
                  form.module->Annotated());
  sink.write(sink.state, text.c_str());
}

}  // namespace tp::tpu
