#include "plugins/tpu/executable.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <span>
#include <utility>

#include "plugins/tpu/buffer.h"

namespace tp::tpu {
namespace {

PendingChecks ChecksOfInputs(const TpCall& call) {
  PendingChecks checks;
  for (const TpTensor* input : std::span(call.inputs, call.num_inputs)) {
    checks.Inherit(Buffer::Of(*input).checks());
  }
  return checks;
}

std::vector<pjrt::Buffer*> HandlesOfInputs(const TpCall& call) {
  std::vector<pjrt::Buffer*> handles(call.num_inputs);
  for (size_t i = 0; i < handles.size(); ++i) {
    handles[i] = Buffer::Of(*call.inputs[i]).handle();
  }
  return handles;
}

// Makes `owners` own the objects that a call returned. It must have been sized
// before the call, since a failure to allocate here would leak them.
template <typename T>
void OwnAll(const Library& library, const std::vector<T*>& objects,
            std::vector<Owned<T>>& owners) {
  for (size_t i = 0; i < objects.size(); ++i)
    owners[i] = library.Own(objects[i]);
}

// Makes each element a list of its own.
std::vector<pjrt::Buffer**> Singletons(std::vector<pjrt::Buffer*>& buffers) {
  std::vector<pjrt::Buffer**> lists(buffers.size());
  for (size_t i = 0; i < lists.size(); ++i) lists[i] = &buffers[i];
  return lists;
}

}  // namespace

Executable::Executable(Chip& chip, const TpProgram& program,
                       const Target& target)
    : chip_(chip),
      module_(std::make_shared<Module>(Lower(program, target))),
      loaded_(chip.client.compiler.Compile(module_->code)) {
  for (const int32_t arg : std::span(program.replaces, program.num_results)) {
    if (arg != TP_NO_VALUE) donated_.push_back(arg);
  }
}

void Executable::Run(const TpContext*, const TpCall* call) const {
  try {
    Launch(*call);
  } catch (const Error& error) {
    if (!LostArguments(*call)) throw;
    throw Error(TP_DATA_LOSS, error.what());
  } catch (const std::bad_alloc&) {
    if (!LostArguments(*call)) throw;
    throw Error(TP_DATA_LOSS, "out of host memory");
  }
}

void Executable::Launch(const TpCall& call) const {
  const Library& library = chip_.library;
  std::vector<int64_t> kept;
  for (const int64_t arg : donated_) {
    Buffer& buffer = Buffer::Of(*call.inputs[arg]);
    // Nothing else holds it, so whoever it was exported to is done with it.
    buffer.Unpin();
    if (buffer.is_view()) kept.push_back(arg);
  }
  PendingChecks checks = ChecksOfInputs(call);
  const bool reports = !module_->requirements.empty();
  const std::vector<pjrt::Buffer*> inputs = HandlesOfInputs(call);
  std::vector<pjrt::Buffer*> outputs(call.num_results + (reports ? 1 : 0));
  std::vector<Owned<pjrt::Buffer>> results(outputs.size());
  pjrt::Buffer* const* input_list = inputs.data();
  pjrt::Buffer** output_list = outputs.data();
  pjrt::Framed<pjrt::ExecuteOptions> options = {
      .fields = {.non_donatable_input_indices = kept.data(),
                 .num_non_donatable_input_indices = kept.size()}};
  pjrt::Event* event = nullptr;
  library.Call(pjrt::LoadedExecutable_Execute{.executable = loaded_.get(),
                                              .options = &options,
                                              .argument_lists = &input_list,
                                              .num_devices = 1,
                                              .num_args = inputs.size(),
                                              .output_lists = &output_list,
                                              .device_complete_events = &event,
                                              .execute_device = chip_.device});
  OwnAll(library, outputs, results);
  chip_.backlog.Add(std::make_shared<Work>(library.Own(event)));
  if (reports) {
    auto work = std::make_shared<Work>(std::move(results.back()), module_);
    chip_.backlog.Add(work);
    checks.Add(std::move(work));
  }
  for (size_t i = 0; i < call.num_results; ++i) {
    call.results[i]->payload = new Buffer(chip_, std::move(results[i]), checks);
  }
}

bool Executable::LostArguments(const TpCall& call) const {
  return std::ranges::any_of(donated_, [&](int64_t arg) {
    const auto state = chip_.library.Try(
        pjrt::Buffer_IsDeleted{Buffer::Of(*call.inputs[arg]).handle()});
    return !state || state->is_deleted;
  });
}

void Executable::Text(const TpContext*, TpSink sink) const {
  const std::string text =
      fmt::format("// compiled for {}\n{}{}", chip_.kind,
                  MemoryComment(chip_.client.compiler.Unloaded(loaded_)),
                  module_->Annotated());
  sink.write(sink.state, text.c_str());
}

bool AllReduce(const TpCall& call) {
  const size_t count = call.num_inputs;
  const auto chip = [&](size_t i) -> Chip& {
    return Buffer::Of(*call.inputs[i]).chip();
  };
  Client& client = chip(0).client;
  std::vector<int> ids;
  for (size_t i = 0; i < count; ++i) {
    if (&chip(i).client != &client || std::ranges::count(ids, chip(i).id) > 0) {
      return false;
    }
    ids.push_back(chip(i).id);
  }
  const Loaded loaded = client.compiler.Compile(LowerAllReduce(call), ids);
  // On the CPU, a replica whose input failed never joins the others, and XLA
  // ends the process when their wait times out.
  if (client.platform == "cpu") {
    for (size_t i = 0; i < count; ++i) Buffer::Of(*call.inputs[i]).Await();
  }
  const PendingChecks checks = ChecksOfInputs(call);
  std::vector<pjrt::Buffer*> inputs = HandlesOfInputs(call);
  std::vector<pjrt::Buffer*> outputs(count);
  std::vector<pjrt::Event*> events(count);
  std::vector<Owned<pjrt::Buffer>> results(count);
  std::vector<Owned<pjrt::Event>> done(count);
  pjrt::Framed<pjrt::ExecuteOptions> options;
  {
    // Every chip must meet the collectives in one order.
    static std::mutex launching;
    const std::lock_guard lock(launching);
    client.library.Call(pjrt::LoadedExecutable_Execute{
        .executable = loaded.get(),
        .options = &options,
        .argument_lists = Singletons(inputs).data(),
        .num_devices = count,
        .num_args = 1,
        .output_lists = Singletons(outputs).data(),
        .device_complete_events = events.data()});
  }
  OwnAll(client.library, outputs, results);
  OwnAll(client.library, events, done);
  for (size_t i = 0; i < count; ++i) {
    chip(i).backlog.Add(std::make_shared<Work>(std::move(done[i])));
    call.results[i]->payload =
        new Buffer(chip(i), std::move(results[i]), checks);
  }
  return true;
}

}  // namespace tp::tpu
