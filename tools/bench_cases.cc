#include "tools/bench_cases.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "tensorplug/runtime.hpp"

namespace tensorplug::tools {
namespace {

using tp::support::WrittenCall;
using tp::support::WrittenInput;

// A size of 1 shows the cost of a call, and the others throughput.
constexpr std::pair<std::string_view, std::string_view> kStandardCalls[] = {
    {kUpload, "[1]; [1024, 1024]"},
    {kDownload, "[1]; [1024, 1024]"},
    {"add", "[1] [1]; [1024, 1024] [1024, 1024]"},
    {"exp", "[1024, 1024]"},
    {"sum", "[1024, 1024]"},
    {"take", "[1024, 1024] [1024] axis=0"},
    {"matmul", "[256, 256] [256, 256]"},
    {"nn.softmax", "[1024, 1024]"},
    {"nn.layer_norm", "[1024, 1024]"},
    {"nn.gelu", "[1024, 1024]"},
    {"nn.attention", "[8, 128, 64] [8, 128, 64] [8, 128, 64]"},
};

BenchCase Labelled(std::string_view name, WrittenCall call) {
  std::string label(name);
  std::string_view last_dtype;
  for (auto& input : call.inputs) {
    if (!input) {
      label += " None";
      continue;
    }
    if (input->dtype && tp::api->dtype_name(*input->dtype) != last_dtype) {
      last_dtype = tp::api->dtype_name(*input->dtype);
      label += fmt::format(" {}", last_dtype);
    }
    if (input->copies > 1) input->shape[0] *= std::exchange(input->copies, 1);
    label += fmt::format(" [{}]", fmt::join(input->shape, ","));
  }
  label += call.attrs_text;
  return {std::string(name), std::move(label), std::move(call)};
}

void AddWrittenCases(std::string_view name, std::string_view text,
                     std::vector<BenchCase>& cases) {
  const bool is_copy = name == kUpload || name == kDownload;
  const TpOp& op = *tp::Op(is_copy ? "copy" : std::string(name)).get();
  try {
    std::vector<WrittenCall> calls = tp::support::ReadCalls(op, text);
    if (calls.empty()) throw std::invalid_argument("expected a call");
    for (WrittenCall& call : calls) {
      if (is_copy && (call.inputs.size() != 1 || !call.inputs[0])) {
        throw std::invalid_argument("a copy takes one shape");
      }
      cases.push_back(Labelled(name, std::move(call)));
    }
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("--shapes: {}", error.what()));
  }
}

// The largest of the op's samples.
BenchCase SampleCase(const std::string& name) {
  const TpOp* op = tp::Op(name).get();
  WrittenCall largest;
  int64_t most = -1;
  for (size_t i = 0; const TpSample* sample = tp::api->op_sample(op, i); ++i) {
    WrittenCall next = {{}, {sample->attrs, sample->attrs + sample->num_attrs}};
    int64_t count = 0;
    for (const TpAttr& shape : std::span(sample->shapes, sample->num_inputs)) {
      auto& input = next.inputs.emplace_back();
      if (shape.kind == TP_NONE) continue;
      input =
          WrittenInput{{shape.ints.data, shape.ints.data + shape.ints.size}};
      count += ElementsIn(*input);
    }
    if (count >= most) {
      most = count;
      largest = std::move(next);
    }
  }
  if (most < 0) throw std::runtime_error(name + " has no samples to time");
  return Labelled(name, std::move(largest));
}

void AddDtypes(const std::string& names, std::vector<DLDataType>& dtypes) {
  std::istringstream list(names + ",");
  for (std::string name; std::getline(list >> std::ws, name, ',');) {
    const auto dtype = tp::support::DtypeNamed(name);
    if (!dtype)
      throw UsageError("--dtype: no dtype is named '" + name +
                       "'; names are like float32, bfloat16 and int8");
    dtypes.push_back(*dtype);
  }
}

}  // namespace

int64_t ElementsIn(const WrittenInput& input) {
  int64_t count = input.copies;
  for (const int64_t length : input.shape) count *= length;
  return count;
}

BenchOptions ReadBenchOptions(Arguments arguments) {
  BenchOptions options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const auto value = [&]() -> const std::string& {
      if (++i == arguments.size()) throw UsageError(word + " needs a value");
      return arguments[i];
    };
    if (word == "--dtype") {
      AddDtypes(value(), options.dtypes);
    } else if (word == "--shapes") {
      options.shapes = &value();
    } else if (word.starts_with('-')) {
      throw UsageError("unknown option " + word);
    } else if (options.target.empty()) {
      options.target = word;
    } else {
      options.ops.push_back(word);
    }
  }
  if (options.target.empty()) {
    throw UsageError("name a plugin file or a device");
  }
  if (options.shapes != nullptr && options.ops.empty()) {
    throw UsageError("--shapes needs an op");
  }
  if (options.dtypes.empty()) options.dtypes = {tp::kDtypeOf<float>};
  return options;
}

std::vector<BenchCase> BenchCases(const BenchOptions& options) {
  std::vector<BenchCase> cases;
  for (const std::string& op : options.ops) {
    if (options.shapes != nullptr) {
      AddWrittenCases(op, *options.shapes, cases);
    } else if (op == kUpload || op == kDownload) {
      AddWrittenCases(op, "[1024, 1024]", cases);
    } else {
      cases.push_back(SampleCase(op));
    }
  }
  if (!cases.empty()) return cases;
  for (const auto& [name, text] : kStandardCalls) {
    AddWrittenCases(name, text, cases);
  }
  return cases;
}

}  // namespace tensorplug::tools
