// `tensorplug bench`.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/device_facts.h"
#include "tensorplug/runtime.hpp"
#include "tools/bench_cases.h"
#include "tools/commands.h"

namespace tensorplug::tools {
namespace {

using tp::support::WrittenInput;

TpKind InputKind(const TpOp& op, size_t position) {
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    if (param->kind >= TP_OPERAND && param->position == position) {
      return param->kind;
    }
  }
  return TP_OPERAND;
}

// Of the axis that a call's indices run along. Without one, 1.
int64_t IndexedLength(const TpOp& op, const BenchCase& test) {
  if (test.call.inputs.empty()) return 1;
  const auto shape = test.call.inputs[0].value_or(WrittenInput()).shape;
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    if (param->name != std::string_view("axis") || shape.empty()) continue;
    const TpAttr& axis = test.call.attrs[param->position];
    if (axis.kind != TP_INT)
      return std::max<int64_t>(std::ranges::min(shape), 1);
    const int64_t rank = std::ssize(shape);
    return std::max<int64_t>(shape[(axis.i % rank + rank) % rank], 1);
  }
  return 1;
}

// Makes each matrix positive definite, whichever of its triangles is read.
void RaiseDiagonals(std::span<const int64_t> shape,
                    std::vector<float>& values) {
  if (shape.size() < 2 || shape.back() != shape[shape.size() - 2]) return;
  const auto side = static_cast<size_t>(shape.back());
  for (size_t row = 0; row * side < values.size(); ++row) {
    values[row * side + row % side] += static_cast<float>(side);
  }
}

// On the CPU, with values within the domain of nearly every op. Indices are
// scattered below `indexed_length`.
tp::Tensor MakeInput(const WrittenInput& input, TpKind kind,
                     DLDataType operands, int64_t indexed_length = 1,
                     bool invertible = false) {
  const DLDataType dtype = kind == TP_MASK    ? tp::kDtypeOf<bool>
                           : kind == TP_BYTES ? tp::kDtypeOf<uint8_t>
                           : kind == TP_INDICES
                               ? tp::kDtypeOf<int64_t>
                               : input.dtype.value_or(operands);
  const float unit = dtype.code == kDLInt || dtype.code == kDLUInt ? 1 : 0.01F;
  const size_t choices =
      kind == TP_INDICES ? std::min<int64_t>(indexed_length, 1 << 24) : 2;
  std::vector<float> values(ElementsIn(input));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = kind > TP_OPERANDS ? static_cast<float>(i * 1000003 % choices)
                                   : static_cast<float>(i % 97 + 1) * unit;
  }
  if (invertible) RaiseDiagonals(input.shape, values);
  const auto floats =
      tp::Tensor::FromVector(values, input.shape, tp::Device("cpu"));
  return tp::Op("astype")({floats}, {dtype});
}

// The runtime would narrow a dtype that the device lacks, and so time another.
void RequireDtype(const tp::Device& device, DLDataType dtype) {
  if (tp::support::Holds(*device.get(), dtype)) return;
  throw tp::Error(TP_UNIMPLEMENTED,
                  fmt::format("{} does not hold {}", device->name,
                              tp::api->dtype_name(dtype)));
}

tp::Tensor Placed(const tp::Tensor& input, TpKind kind,
                  const tp::Device& device) {
  tp::Tensor placed = input.To(device);
  if (kind != TP_INDICES) RequireDtype(device, input->dtype);
  return placed;
}

// An op without operands is asked for `dtype`, unless the call names another.
std::vector<TpAttr> AttrsFor(const TpOp& op, const BenchCase& test,
                             DLDataType dtype) {
  std::vector<TpAttr> attrs = test.call.attrs;
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    if (param->kind == TP_DTYPE && (op.flags & TP_OP_CREATES) != 0 &&
        test.call.inputs.empty() && attrs[param->position].kind == TP_NONE) {
      attrs[param->position] = tp::Attr(dtype);
    }
  }
  return attrs;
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

double TimeCopy(const BenchCase& test, DLDataType dtype,
                const tp::Device& device) {
  const WrittenInput input = test.call.inputs.front().value_or(WrittenInput());
  const tp::Tensor tensor =
      Placed(MakeInput(input, TP_OPERAND, dtype), TP_OPERAND, device);
  std::vector<char> host(tp_num_bytes(tensor.get()));
  const auto download = [&] {
    tp::Check(
        tp::api->to_host(nullptr, tensor.get(), host.data(), host.size()));
    return tp::Tensor();
  };
  if (test.name == kDownload) return Seconds(device, download);
  download();
  return Seconds(device, [&] {
    tp::Tensor copy;
    tp::Check(tp::api->from_host(nullptr, device.get(), tensor->dtype,
                                 {input.shape.data(), input.shape.size()},
                                 host.data(), copy.out()));
    return copy;
  });
}

double TimeOp(const BenchCase& test, DLDataType dtype,
              const tp::Device& device) {
  const TpOp* op = tp::Op(test.name).get();
  std::vector<tp::Tensor> owners;
  std::vector<const TpTensor*> inputs;
  const bool invertible = test.name.starts_with("linalg.");
  for (const std::optional<WrittenInput>& input : test.call.inputs) {
    const TpKind kind = InputKind(*op, inputs.size());
    owners.emplace_back();
    if (input) {
      owners.back() = Placed(
          MakeInput(*input, kind, dtype, IndexedLength(*op, test), invertible),
          kind, device);
    }
    inputs.push_back(owners.back().get());
  }
  const std::vector<TpAttr> attrs = AttrsFor(*op, test, dtype);
  for (const TpAttr& attr : attrs) {
    if (attr.kind == TP_DTYPE) RequireDtype(device, attr.dtype);
  }
  std::vector<tp::Tensor> results(op->num_results);
  return Seconds(device, [&] {
    const TpCall call = {.struct_size = sizeof(TpCall),
                         .op = op,
                         .device = device.get(),
                         .inputs = inputs.data(),
                         .num_inputs = inputs.size(),
                         .attrs = attrs.data(),
                         .num_attrs = attrs.size(),
                         .results = tp::Out(results),
                         .num_results = results.size()};
    tp::Check(tp::api->run(nullptr, &call));
    tp::Tensor first = std::move(results[0]);
    std::ranges::fill(results, tp::Tensor());
    return first;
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

// The columns of a case's row after its label.
std::string Compare(const BenchCase& test, DLDataType dtype,
                    const tp::Device& device) {
  const auto time = test.is_copy() ? TimeCopy : TimeOp;
  const int64_t fallbacks = CountFallbacks();
  const double seconds = time(test, dtype, device);
  std::string note = CountFallbacks() > fallbacks ? "  fallback" : "";
  if (test.is_copy()) {
    const WrittenInput input = test.call.inputs[0].value_or(WrittenInput());
    const auto count = static_cast<double>(ElementsIn(input));
    const double bytes = count * input.dtype.value_or(dtype).bits / 8;
    if (count > 1) note = fmt::format("  {:.1f} GB/s", bytes / seconds / 1e9);
  }
  const double reference = time(test, dtype, tp::Device("cpu"));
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

// Returns false if a case failed.
bool PrintTable(const std::vector<BenchCase>& cases, DLDataType dtype,
                const tp::Device& device) {
  size_t width = 0;
  for (const BenchCase& test : cases)
    width = std::max(width, test.label.size());
  fmt::print("{} beside cpu:0, in {}; a ratio below 1 is faster\n\n",
             device->name, tp::api->dtype_name(dtype));
  fmt::print("{:{}}{:>10}{:>10}{:>10}\n", "CASE", width, "DEVICE", "CPU",
             "RATIO");
  bool ok = true;
  for (const BenchCase& test : cases) {
    std::string columns;
    try {
      columns = Compare(test, dtype, device);
    } catch (const tp::Error& error) {
      const bool failed = error.code() != TP_UNIMPLEMENTED;
      if (failed) ok = false;
      columns = fmt::format("  {}: {}", failed ? "FAILED" : "not supported",
                            error.what());
    }
    fmt::print("{:{}}{}\n", test.label, width, columns);
    std::fflush(stdout);
  }
  return ok;
}

}  // namespace

int Bench(Arguments arguments) {
  const BenchOptions options = ReadBenchOptions(arguments);
  const tp::Device device(SpecFor(options.target));
  const std::vector<BenchCase> cases = BenchCases(options);
  // The table marks the fallbacks that these warnings are about.
  tp::api->warning_redirect({[](void*, const char*) {}, nullptr});
  int status = 0;
  for (size_t i = 0; i < options.dtypes.size(); ++i) {
    if (i > 0) fmt::print("\n");
    if (!PrintTable(cases, options.dtypes[i], device)) status = 1;
  }
  return status;
}

}  // namespace tensorplug::tools
