// `tensorplug bench`.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorplug/runtime.hpp"
#include "tools/commands.h"

namespace tensorplug::tools {
namespace {

using Shape = std::vector<int64_t>;

// An op or a copy on float32 values. An input without a shape is absent.
struct Case {
  std::string name;
  std::vector<std::optional<Shape>> shapes;
  std::vector<TpAttr> attrs = {};
};

constexpr const char* kUpload = "copy_to_device";
constexpr const char* kDownload = "copy_from_device";

// A size of 1 shows the cost of a call, and the others throughput.
std::vector<Case> StandardCases() {
  const Shape one = {1};
  const Shape large = {1024, 1024};
  const Shape matrix = {256, 256};
  const Shape heads = {8, 128, 64};
  return {
      {kUpload, {one}},
      {kUpload, {large}},
      {kDownload, {one}},
      {kDownload, {large}},
      {"add", {one, one}},
      {"add", {large, large}},
      {"exp", {large}},
      {"sum", {large}},
      {"take", {large, Shape{1024}}, {tp::Attr(0)}},
      {"matmul", {matrix, matrix}},
      {"nn.softmax", {large}},
      {"nn.layer_norm", {large}},
      {"nn.gelu", {large}},
      {"nn.attention", {heads, heads, heads}},
  };
}

int64_t CountOf(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// The largest of the op's samples.
Case SampleCase(const std::string& name) {
  const TpOp* op = tp::Op(name).get();
  Case largest = {name, {}};
  int64_t most = -1;
  for (size_t i = 0; const TpSample* sample = tp::api->op_sample(op, i); ++i) {
    Case next = {name, {}, {sample->attrs, sample->attrs + sample->num_attrs}};
    int64_t count = 0;
    for (const TpAttr& shape : std::span(sample->shapes, sample->num_inputs)) {
      std::optional<Shape>& input = next.shapes.emplace_back();
      if (shape.kind == TP_NONE) continue;
      input.emplace(shape.ints.data, shape.ints.data + shape.ints.size);
      count += CountOf(*input);
    }
    if (count >= most) {
      most = count;
      largest = std::move(next);
    }
  }
  if (most < 0) throw std::runtime_error(name + " has no samples to time");
  return largest;
}

TpKind InputKind(const TpOp& op, size_t position) {
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    if (param->kind >= TP_OPERAND && param->position == position) {
      return param->kind;
    }
  }
  return TP_OPERAND;
}

// Values within the domain of nearly every op.
tp::Tensor MakeInput(const Shape& shape, TpKind kind,
                     const tp::Device& device) {
  std::vector<float> values(CountOf(shape));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = kind > TP_OPERANDS ? static_cast<float>(i % 2)
                                   : static_cast<float>(i % 97 + 1) / 100;
  }
  const DLDataType dtype = kind == TP_MASK      ? tp::kDtypeOf<bool>
                           : kind == TP_BYTES   ? tp::kDtypeOf<uint8_t>
                           : kind == TP_INDICES ? tp::kDtypeOf<int64_t>
                                                : tp::kDtypeOf<float>;
  const auto floats = tp::Tensor::FromVector(values, shape, tp::Device("cpu"));
  return tp::Op("astype")({floats}, {dtype}).To(device);
}

// The seconds that one call of `work` takes in the fastest batch. A batch ends
// when the device is done, so that work that was only queued counts in full.
double Seconds(const tp::Device& device,
               const std::function<tp::Tensor()>& work) {
  using Clock = std::chrono::steady_clock;
  constexpr double kBatchSeconds = 0.005;
  constexpr double kCaseSeconds = 0.1;
  const auto time = [&](int calls) {
    const Clock::time_point start = Clock::now();
    for (int i = 1; i < calls; ++i) work();
    const tp::Tensor last = work();
    if (last) tp::Check(tp::api->wait(nullptr, device.get(), last.get()));
    tp::Check(tp::api->wait(nullptr, device.get(), nullptr));
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  time(1);  // The first call may compile.
  double best = std::numeric_limits<double>::infinity();
  int calls = 1;
  for (double spent = 0; spent < kCaseSeconds;) {
    const double batch = time(calls);
    spent += batch;
    best = std::min(best, batch / calls);
    if (batch < kBatchSeconds) calls *= 2;
  }
  return best;
}

double TimeCopy(const Case& test, const tp::Device& device) {
  const Shape shape = test.shapes.front().value_or(Shape());
  std::vector<float> host(CountOf(shape), 1);
  const auto upload = [&] {
    return tp::Tensor::FromVector(host, shape, device);
  };
  if (test.name == kUpload) return Seconds(device, upload);
  const tp::Tensor tensor = upload();
  return Seconds(device, [&] {
    tp::Check(tp::api->to_host(nullptr, tensor.get(), host.data(),
                               host.size() * sizeof(float)));
    return tp::Tensor();
  });
}

double TimeOp(const Case& test, const tp::Device& device) {
  const TpOp* op = tp::Op(test.name).get();
  std::vector<tp::Tensor> owners;
  std::vector<const TpTensor*> inputs;
  for (const std::optional<Shape>& shape : test.shapes) {
    const TpKind kind = InputKind(*op, inputs.size());
    owners.push_back(shape ? MakeInput(*shape, kind, device) : tp::Tensor());
    inputs.push_back(owners.back().get());
  }
  return Seconds(device, [&] {
    tp::Tensor result;
    const TpCall call = {.struct_size = sizeof(TpCall),
                         .op = op,
                         .device = device.get(),
                         .inputs = inputs.data(),
                         .num_inputs = inputs.size(),
                         .attrs = test.attrs.data(),
                         .num_attrs = test.attrs.size(),
                         .results = result.out(),
                         .num_results = 1};
    tp::Check(tp::api->run(nullptr, &call));
    return result;
  });
}

// On all devices, since the components of one fall back for themselves.
int64_t CountFallbacks() {
  int64_t total = 0;
  tp::Check(tp::api->fallback_list(
      [](void* state, const char*, const char*, int64_t count) {
        *static_cast<int64_t*>(state) += count;
      },
      &total));
  return total;
}

std::string TimeText(double seconds) {
  if (seconds < 1e-6) return fmt::format("{:.0f} ns", seconds * 1e9);
  if (seconds < 1e-3) return fmt::format("{:.1f} us", seconds * 1e6);
  return fmt::format("{:.1f} ms", seconds * 1e3);
}

std::string Label(const Case& test) {
  std::string label = test.name;
  for (const std::optional<Shape>& shape : test.shapes) {
    std::string dims;
    for (const int64_t dim : shape.value_or(Shape())) {
      dims += fmt::format("{}{}", dims.empty() ? "" : ",", dim);
    }
    label += shape ? fmt::format(" [{}]", dims) : " None";
  }
  return label;
}

// The columns of a case's row after its label.
std::string Compare(const Case& test, const tp::Device& device) {
  const bool copy = test.name == kUpload || test.name == kDownload;
  const auto time = copy ? TimeCopy : TimeOp;
  const int64_t fallbacks = CountFallbacks();
  const double seconds = time(test, device);
  std::string note = CountFallbacks() > fallbacks ? "  fallback" : "";
  const int64_t count = copy ? CountOf(test.shapes[0].value_or(Shape())) : 0;
  if (count > 1) {
    const auto bytes = static_cast<double>(count * sizeof(float));
    note = fmt::format("  {:.1f} GB/s", bytes / seconds / 1e9);
  }
  const double reference = time(test, tp::Device("cpu"));
  return fmt::format("{:>10}{:>10}{:>9.2f}x{}", TimeText(seconds),
                     TimeText(reference), seconds / reference, note);
}

// A plugin file stands for its first device, over the CPU if it wraps others.
std::string SpecFor(const std::string& target) {
  const bool is_file =
      target.ends_with(".so") || target.find('/') < target.find('(');
  if (!is_file) return target;
  std::string spec = tp::LoadPlugin(target);
  tp::Check(tp::api->plugin_list(
      [](void* state, const TpPluginInfo* info) {
        std::string& spec = *static_cast<std::string*>(state);
        if (spec != info->kind || info->min_components == 0) return;
        spec += "(cpu";
        for (size_t i = 1; i < info->min_components; ++i) spec += ", cpu";
        spec += ')';
      },
      &spec));
  return spec;
}

}  // namespace

int Bench(Arguments arguments) {
  if (arguments.empty()) throw UsageError("name a plugin file or a device");
  const tp::Device device(SpecFor(arguments.front()));
  std::vector<Case> cases;
  for (const std::string& op : arguments.subspan(1)) {
    cases.push_back(SampleCase(op));
  }
  if (cases.empty()) cases = StandardCases();
  // The table marks the fallbacks that these warnings are about.
  tp::api->warning_redirect({[](void*, const char*) {}, nullptr});

  size_t width = 0;
  for (const Case& test : cases) width = std::max(width, Label(test).size());
  fmt::print("{} beside cpu:0, in float32; a ratio below 1 is faster\n\n",
             device->name);
  fmt::print("{:{}}{:>10}{:>10}{:>10}\n", "CASE", width, "DEVICE", "CPU",
             "RATIO");
  int status = 0;
  for (const Case& test : cases) {
    std::string columns;
    try {
      columns = Compare(test, device);
    } catch (const tp::Error& error) {
      const bool failed = error.code() != TP_UNIMPLEMENTED;
      if (failed) status = 1;
      columns = fmt::format("  {}: {}", failed ? "FAILED" : "not supported",
                            error.what());
    }
    fmt::print("{:{}}{}\n", Label(test), width, columns);
    std::fflush(stdout);
  }
  return status;
}

}  // namespace tensorplug::tools
