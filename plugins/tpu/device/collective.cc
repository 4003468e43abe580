#include "plugins/tpu/device/collective.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "plugins/tpu/device/inputs.h"

namespace tp::tpu {

bool RunCollective(const TpContext* context, const TpCall& call) {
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
  const Library& library = client.library;
  const Loaded loaded = client.compiler.Compile(LowerCollective(call), ids);

  std::deque<Inputs> inputs;
  PendingChecks checks;
  std::vector<pjrt::Buffer*> outputs(count);
  std::vector<pjrt::Buffer* const*> input_lists;
  std::vector<pjrt::Buffer**> output_lists;
  for (size_t i = 0; i < count; ++i) {
    const TpTensor& x = *call.inputs[i];
    inputs.emplace_back(chip(i)).Add(x, Buffer::Of(x).Exact(x));
    checks.Inherit(inputs[i].checks());
    input_lists.push_back(inputs[i].handles().data());
    output_lists.push_back(&outputs[i]);
    // A replica whose input failed never joins the others. They would then hang
    // on a GPU, and end the process on the CPU.
    Await(context, ReadyEvent(library, inputs[i].handles()[0]));
  }
  // Sized before the call, since a failure to allocate after it would leak.
  std::vector<pjrt::Event*> events(count);
  std::vector<Owned<pjrt::Buffer>> results(count);
  std::vector<Event> done(count);
  pjrt::Framed<pjrt::ExecuteOptions> options;
  {
    // Every chip must meet the collectives in one order.
    static std::mutex launching;
    const std::lock_guard lock(launching);
    library.Call(pjrt::LoadedExecutable_Execute{
        .executable = loaded.get(),
        .options = &options,
        .argument_lists = input_lists.data(),
        .num_devices = count,
        .num_args = 1,
        .output_lists = output_lists.data(),
        .device_complete_events = events.data()});
  }
  for (size_t i = 0; i < count; ++i) {
    results[i] = library.Own(outputs[i]);
    done[i] = library.Own(events[i]);
  }
  for (size_t i = 0; i < count; ++i) {
    inputs[i].Queued(nullptr, chip(i), outputs[i]);
    chip(i).backlog.Add(std::make_shared<Work>(std::move(done[i])));
    call.results[i]->payload = new Buffer(
        chip(i), std::make_shared<Storage>(std::move(results[i])), checks);
  }
  return true;
}

}  // namespace tp::tpu
