#include "plugins/verify/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "plugins/verify/report.h"
#include "plugins/verify/spread.h"

namespace tp::verify {
namespace {

// Cutting a program down need not be as sure as finding that it differs, and
// gives up after so many smaller ones.
constexpr int kTrialsOfACut = 8;
constexpr int kMostCuts = 96;

std::vector<Value*> Gather(std::span<const int32_t> ids,
                           const std::vector<Value*>& frame) {
  std::vector<Value*> values;
  values.reserve(ids.size());
  for (const int32_t id : ids) {
    values.push_back(id != TP_NO_VALUE ? frame[id] : nullptr);
  }
  return values;
}

// The arguments that the part may overwrite.
std::vector<Value*> ReplacedBy(const Part& part,
                               const std::vector<Value*>& frame) {
  std::vector<Value*> values;
  for (const int32_t id : part.args()) {
    if (part.Replaces(id)) values.push_back(frame[id]);
  }
  return values;
}

// For each value that the nodes read, the last of them to do so.
std::map<int32_t, const TpNode*> LastReaders(const Nodes& nodes) {
  std::map<int32_t, const TpNode*> readers;
  for (const TpNode* node : nodes) {
    for (const int32_t id : std::span(node->inputs, node->num_inputs)) {
      readers[id] = node;
    }
  }
  return readers;
}

// Computes the part's results on the CPU from its arguments and literals, which
// are in `values`.
std::vector<Tensor> RunWithNoise(const TpProgram& program, const Part& part,
                                 std::map<int32_t, Tensor> values,
                                 Noise& noise) {
  auto last_readers = LastReaders(part.nodes());
  for (const int32_t id : part.results()) last_readers[id] = nullptr;
  for (const TpNode* node : part.nodes()) {
    const std::span ids(node->inputs, node->num_inputs);
    std::vector<Tensor> inputs;
    for (const int32_t id : ids) inputs.push_back(values[id]);
    int32_t next = node->result;
    for (Tensor& result : noise.Run(StepOf(program, *node), inputs)) {
      values[next++] = std::move(result);
    }
    for (const int32_t id : ids) {
      if (last_readers[id] == node) values.erase(id);
    }
  }
  std::vector<Tensor> results;
  for (const int32_t id : part.results()) results.push_back(values[id]);
  return results;
}

// Starts an error of `body` with the node's origin, unless it has that.
template <typename Body>
auto AtOrigin(const TpNode& node, Body body) {
  try {
    return body();
  } catch (const Error& error) {
    // Making another error could fail, and so hide the loss.
    if (error.code() == TP_DATA_LOSS) throw;
    const std::string origin = fmt::format("{}: ", node.origin);
    if (std::string_view(error.what()).starts_with(origin)) throw;
    throw Error(error.code(), origin + error.what());
  }
}

}  // namespace

Program::Program(const Component& component, const TpProgram& program,
                 const Ops& on_cpu)
    : component_(component), program_(program) {
  for (size_t i = 0; i < program.num_values; ++i) {
    const TpValue& value = *program.values[i];
    if (value.literal == nullptr) continue;
    literals_[static_cast<int32_t>(i)] = {
        value.dtype,
        {},
        {static_cast<const char*>(value.literal),
         value.dtype.bits / size_t{8}}};
  }
  Nodes stretch;
  const auto end_stretch = [&] {
    if (stretch.empty()) return;
    // Otherwise a later stage might read the argument, or fail.
    const bool may_replace = stretch.size() == program.num_nodes;
    stages_.emplace_back(Part(program, std::exchange(stretch, {}),
                              component.device(), may_replace));
  };
  for (const TpNode* node : std::span(program.nodes, program.num_nodes)) {
    if (on_cpu.contains(node->op)) {
      end_stretch();
      stages_.emplace_back(node);
    } else {
      stretch.push_back(node);
    }
  }
  end_stretch();
}

void Program::Run(
    Values args, const std::function<void(std::vector<Value>)>& deliver) const {
  Frame frame(program_.num_values);
  std::ranges::copy(args, frame.begin());
  std::map<int32_t, Value> own;
  const auto keep = [&](int32_t id, Value value) {
    frame[id] = &(own[id] = std::move(value));
  };
  for (const auto& [id, literal] : literals_) {
    keep(id, component_.Upload(literal));
  }
  // Only a program of one part overwrites any.
  std::vector<Value*> overwritten;
  for (const auto& stage : stages_) {
    if (const Part* part = std::get_if<Part>(&stage)) {
      overwritten = ReplacedBy(*part, frame);
      std::vector<Value> results = RunPart(*part, frame);
      component_.RestoringOnFailure(overwritten, [&] {
        auto id = part->results().begin();
        for (Value& result : results) keep(*id++, std::move(result));
      });
      continue;
    }
    const TpNode& node = *std::get<const TpNode*>(stage);
    int32_t id = node.result;
    for (Value& result : AtOrigin(node, [&] {
           return component_.RunOnCpu(
               StepOf(program_, node),
               Gather({node.inputs, node.num_inputs}, frame));
         })) {
      keep(id++, std::move(result));
    }
  }
  component_.RestoringOnFailure(overwritten, [&] {
    std::vector<Value> results;
    for (const int32_t id : std::span(program_.results, program_.num_results)) {
      results.push_back(std::move(own[id]));
    }
    deliver(std::move(results));
  });
}

void Program::WriteDeviceText(TpSink sink) const {
  for (const auto& stage : stages_) {
    if (const Part* part = std::get_if<Part>(&stage)) {
      part->WriteDeviceText(sink);
    } else {
      const char* name = std::get<const TpNode*>(stage)->op->name;
      sink.write(sink.state, fmt::format("# {} on the CPU\n", name).c_str());
    }
  }
}

std::vector<Value> Program::RunPart(const Part& part,
                                    const Frame& frame) const {
  const TpNode& first = *part.nodes()[0];
  // TpCall.donated has 64 bits.
  if (part.nodes().size() == 1 && first.num_inputs <= 64 &&
      part.results().size() == first.op->num_results) {
    return RunOneOp(part, frame);
  }
  const Arrays known = RunOpByOp(part, frame, /*keep_all=*/false);
  const std::vector<Value*> replaced = ReplacedBy(part, frame);
  std::vector<Value> results;
  std::optional<Fault> fault = component_.RestoringOnFailure(replaced, [&] {
    return RunCompiled(part, Gather(part.args(), frame), known, kTrials,
                       results);
  });
  if (!fault) return results;
  results.clear();
  component_.Restore(replaced);
  Narrow(part, frame, *std::move(fault));
}

// The model of error covers this, so it needs no second run.
std::vector<Value> Program::RunOneOp(const Part& part,
                                     const Frame& frame) const {
  const TpNode& node = *part.nodes()[0];
  uint64_t donated = 0;
  for (size_t i = 0; i < node.num_inputs; ++i) {
    if (part.Replaces(node.inputs[i])) donated |= uint64_t{1} << i;
  }
  const auto call_part = [&](const TpCall& call) {
    std::vector<const TpTensor*> args;
    for (const int32_t id : part.args())
      args.push_back(frame[id]->tensor.get());
    TpTensor** next = call.results;
    for (Tensor& result : part.Call(args)) *next++ = result.release();
    return true;
  };
  return AtOrigin(node, [&] {
    return component_.Run(StepOf(program_, node),
                          Gather({node.inputs, node.num_inputs}, frame),
                          donated, call_part);
  });
}

Program::Arrays Program::RunOpByOp(const Part& part, Frame frame,
                                   bool keep_all) const {
  const auto run = [](const TpCall& call) {
    Check(api->run(current_context, &call));
    return true;
  };
  auto last_readers = LastReaders(part.nodes());
  const std::set<int32_t> results(part.results().begin(), part.results().end());
  Arrays known;
  for (size_t i = 0; keep_all && i < part.args().size(); ++i) {
    known[part.args()[i]] = frame[part.args()[i]]->host;
  }
  std::map<int32_t, Value> alive;
  for (const TpNode* node : part.nodes()) {
    const std::span inputs(node->inputs, node->num_inputs);
    int32_t id = node->result;
    for (Value& result : AtOrigin(*node, [&] {
           return component_.Run(StepOf(program_, *node), Gather(inputs, frame),
                                 0, run);
         })) {
      if (keep_all || results.contains(id)) known[id] = result.host;
      if (last_readers.contains(id))
        frame[id] = &(alive[id] = std::move(result));
      ++id;
    }
    for (const int32_t input : inputs) {
      if (last_readers[input] == node) alive.erase(input);
    }
  }
  return known;
}

std::optional<Fault> Program::RunCompiled(const Part& part, Values args,
                                          const Arrays& known, int trials,
                                          std::vector<Value>& results) const {
  std::vector<const TpTensor*> tensors;
  for (const Value* arg : args) tensors.push_back(arg->tensor.get());
  for (const Tensor& tensor : part.Call(tensors)) {
    results.push_back({tensor, Array::Of(*tensor.get()), "a program"});
  }
  for (size_t i = 0; i < args.size(); ++i) {
    if (part.Replaces(part.args()[i])) continue;
    const Array now = Array::Of(*args[i]->tensor.get());
    if (now == args[i]->host) continue;
    return Fault{ChangeLines(
        args[i]->host, now,
        fmt::format("%{}, an argument that it overwrote", part.args()[i]))};
  }
  std::vector<Tensor> wanted;
  std::vector<Tensor> found;
  for (size_t i = 0; i < results.size(); ++i) {
    wanted.push_back(known.at(part.results()[i]).On(Cpu()));
    found.push_back(results[i].host.On(Cpu()));
  }
  const auto trial = [&](Noise& noise) {
    std::map<int32_t, Tensor> values;
    for (const auto& [id, literal] : literals_) values[id] = literal.On(Cpu());
    for (size_t i = 0; i < args.size(); ++i) {
      values[part.args()[i]] = args[i]->host.On(Cpu());
    }
    return RunWithNoise(program_, part, std::move(values), noise);
  };
  const std::optional<WrongResult> wrong =
      BeyondSpread(wanted, found, component_.device()->flags, trials, trial);
  if (!wrong) return std::nullopt;
  const int32_t id = part.results()[wrong->result];
  return Fault{WorstLines(wrong->worst, results[wrong->result].host,
                          fmt::format("%{}", id))};
}

void Program::Narrow(const Part& part, const Frame& frame, Fault fault) const {
  const Arrays known = RunOpByOp(part, frame, /*keep_all=*/true);
  Nodes kept = part.nodes();
  std::string listing = part.Listing();
  // Whether the nodes differ by themselves, given the values that they had.
  const auto still_differs = [&](const Nodes& nodes) {
    const Part cut(program_, nodes, component_.device(), stages_.size() == 1);
    std::vector<Value> args;
    for (const int32_t id : cut.args()) {
      args.push_back(component_.Upload(known.at(id)));
    }
    std::vector<Value*> lent;
    lent.reserve(args.size());
    for (Value& arg : args) lent.push_back(&arg);
    std::vector<Value> results;
    std::optional<Fault> found =
        RunCompiled(cut, lent, known, kTrialsOfACut, results);
    if (!found) return false;
    fault = *std::move(found);
    listing = cut.Listing();
    return true;
  };
  int cuts = 0;
  for (size_t width = kept.size(); width > 1;) {
    width = (std::min(width, kept.size()) + 1) / 2;
    for (size_t start = 0; start < kept.size() && cuts < kMostCuts; ++cuts) {
      Nodes fewer = kept;
      fewer.erase(fewer.begin() + start,
                  fewer.begin() + std::min(start + width, kept.size()));
      try {
        if (!fewer.empty() && still_differs(fewer)) {
          kept = std::move(fewer);
          continue;
        }
      } catch (const Error& error) {
        if (error.code() == TP_CANCELLED) throw;
      }
      start += width;
    }
  }

  std::string options = "--only 'program.*'";
  const TpNode& last = *kept.back();
  if (kept.size() == 1) {
    Step step = StepOf(program_, last);
    for (const int32_t id : std::span(last.inputs, last.num_inputs)) {
      step.inputs.push_back(id == TP_NO_VALUE        ? nullptr
                            : literals_.contains(id) ? &literals_.at(id)
                                                     : &known.at(id));
    }
    options = CaseOptions(step);
  }
  const std::string verdict =
      kept.size() == 1
          ? fmt::format("{} on {} differs from the reference when compiled",
                        last.op->name, component_.device()->name)
          : fmt::format(
                "{} ops on {} are right one by one, but differ when "
                "compiled together",
                kept.size(), component_.device()->name);
  Stop(fmt::format("{}: {}", last.origin, verdict) + listing + fault.lines +
       component_.Ending(options) +
       Line("bypass", fmt::format("the option on_cpu={}", last.op->name)));
}

}  // namespace tp::verify
