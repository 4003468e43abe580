// Runs a small network across two devices, with no copy on the way in or out,
// and checks it against plain loops.
//
//   c++ -std=c++20 demo.cc $(tensorplug config --cflags --libs)

#include <algorithm>
#include <cmath>
#include <iostream>
#include <tensorplug/runtime.hpp>
#include <vector>

namespace {

constexpr int64_t kRows = 101;
constexpr int64_t kInputs = 8;
constexpr int64_t kHidden = 16;

std::vector<float> Wave(int64_t size, double phase) {
  std::vector<float> values(size);
  std::generate(values.begin(), values.end(),
                [&] { return static_cast<float>(std::sin(phase++)); });
  return values;
}

int CountWrongSums() {
  std::vector<float> batch = Wave(kRows * kInputs, 0);
  const std::vector<float> weights = Wave(kInputs * kHidden, 1.5);

  // The struct has no deleter, so it and `batch` must outlive the tensor.
  int64_t shape[] = {kRows, kInputs};
  DLManagedTensorVersioned managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .dl_tensor = {batch.data(), {kDLCPU, 0}, 2, tp::kDtypeOf<float>, shape}};
  const tp::Tensor x = tp::FromDlpack(&managed, {}, TP_COPY_NEVER);

  const tp::Device device("parallel(cpu, cpu)");
  const auto w = tp::Tensor::FromVector(weights, {kInputs, kHidden}, device);
  tp::Tensor y = tp::Op("matmul")({tp::Shard(x, device), w});
  y = tp::Op("nn.relu")({y});
  y = tp::Op("all_reduce")({tp::Op("sum")({y}, {/*axis=*/0})});
  std::cout << y.ToString() << '\n';

  const TpExport no_copy = {sizeof no_copy, TP_COPY_NEVER};
  const tp::DlpackPtr result = tp::ToDlpack(tp::Unpack(y)[0], &no_copy);
  const auto* sums = static_cast<const float*>(result->dl_tensor.data);

  int wrong = 0;
  for (int64_t unit = 0; unit < kHidden; ++unit) {
    double expected = 0;
    for (int64_t row = 0; row < kRows; ++row) {
      double sum = 0;
      for (int64_t i = 0; i < kInputs; ++i) {
        sum += batch[row * kInputs + i] * weights[i * kHidden + unit];
      }
      expected += std::max(sum, 0.0);
    }
    wrong += std::abs(sums[unit] - expected) < 1e-3 ? 0 : 1;
  }
  return wrong;
}

}  // namespace

int main() {
  try {
    const int wrong = CountWrongSums();
    std::cout << wrong << " of " << kHidden
              << " sums differ from plain loops\n";
    return wrong == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
