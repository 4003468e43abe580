// nn.quantized_matmul. The weights never exist whole as floats: a product with
// few rows unpacks them in registers, and any other a block at a time.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/gemm/panels.h"
#include "plugins/cpu/kernels/matmul.h"
#include "plugins/cpu/kernels/products.h"
#include "plugins/cpu/simd/unpacking_loops.h"

namespace tp::cpu {
namespace {

constexpr int64_t kFloatSize = sizeof(float);

// Row n of the weights gives column n of the product.
class QuantizedProduct {
 public:
  QuantizedProduct(const Launch& launch, const ProductCall& call)
      : launch_(launch),
        call_(call),
        x_(launch, *call.factors[0]),
        w_(*call.factors[1]),
        scales_(*call.factors[2]),
        offsets_(*call.factors[3]),
        bytes_(Matrices(w_, {})[0]),
        depth_(x_->shape[x_->rank - 1]),
        bits_(w_.shape[1] == depth_ ? 8 : 4),
        groups_(scales_.shape[1]),
        group_(depth_ / groups_),
        c_{call.out, w_.shape[0], tp_num_elements(&*x_) / depth_, w_.shape[0]},
        loops_(
            *(bits_ == 4 ? launch.loops.quantized4 : launch.loops.quantized8)),
        gemm_(*launch.loops.gemm.Find("matmul", kFloat32)) {}

  // Returns false, having written nothing, if the operands do not suit it.
  bool MultiplyByDots() const;
  void MultiplyByPanels() const;

 private:
  // Makes the panels of a block of the weights' transpose.
  void MakePanels(int64_t k, int64_t column, int64_t depth, int64_t columns,
                  std::byte* panels) const;

  const Launch& launch_;
  const ProductCall& call_;
  StagedInput x_;
  const TpTensor& w_;
  const TpTensor& scales_;
  const TpTensor& offsets_;
  Matrix bytes_;
  int64_t depth_;
  int64_t bits_;
  int64_t groups_;  // In a row.
  int64_t group_;   // The length of each.
  Target c_;
  const QuantizedLoops& loops_;
  const GemmLoops& gemm_;
};

bool QuantizedProduct::MultiplyByDots() const {
  constexpr int64_t kMaxRows = 6;
  if (c_.rows > kMaxRows || group_ % QuantizedLoops::kMinGroup != 0 ||
      bytes_.column_stride != 1) {
    return false;
  }
  const int64_t length = QuantizedLoops::ArrangedLength(depth_);
  const Scratch arranged(launch_.allocator, c_.rows * length + depth_,
                         kFloatSize);
  const View x(*x_);
  std::byte* row_room = arranged.data() + c_.rows * length * kFloatSize;
  for (int64_t row = 0; row < c_.rows; ++row) {
    if (!loops_.arrange(arranged.data<float>() + row * length,
                        x.Read(row * depth_, depth_, row_room), depth_,
                        group_)) {
      return false;
    }
  }

  const View scales(scales_);
  const View offsets(offsets_);
  const MapLoop widen = launch_.loops.Widen(scales_.dtype);
  // The columns that stay in cache from one pair of rows to the next, as do
  // their scales and offsets if those are copied.
  const int64_t most = RoundUp(
      DivideUp((c_.rows > 2 ? 2 : 8) * kTileBytes, groups_), kDotColumns);
  const bool copies = widen != nullptr || !scales.IsRun(0, scales.count()) ||
                      !offsets.IsRun(0, offsets.count());
  const int64_t unit =
      StreamedColumns({c_.rows, depth_, c_.columns}, launch_.threads);
  const auto body = [&](int64_t piece, int64_t last) {
    const int64_t begin = piece * unit;
    const int64_t end = std::min(last * unit, c_.columns);
    // Allocates only if it must, since threads that allocate at the same moment
    // slow each other.
    const Scratch room(launch_.allocator, copies ? 2 * most * groups_ : 0,
                       kFloatSize);
    for (int64_t first = begin; first < end; first += most) {
      const int64_t count = std::min(most, end - first);
      const auto read = [&](const View& all, int64_t half) {
        return reinterpret_cast<const float*>(
            copies ? all.Read(first * groups_, count * groups_,
                              room.data() + half * most * groups_ * kFloatSize,
                              widen)
                   : all.Address(first * groups_));
      };
      loops_.dots(reinterpret_cast<float*>(c_.data) + first, c_.stride,
                  arranged.data<float>(), c_.rows,
                  {.bytes = bytes_.From(first, 0, 1).data,
                   .stride = bytes_.row_stride,
                   .count = count,
                   .depth = depth_,
                   .group = group_,
                   .scales = read(scales, 0),
                   .offsets = read(offsets, 1)});
    }
    call_.finish(c_.Columns(begin, end, kFloatSize));
  };
  launch_.For(DivideUp(c_.columns, unit), 1, body);
  return true;
}

// It transposes the bytes, which are fewer than the floats that they become.
void QuantizedProduct::MakePanels(int64_t k, int64_t column, int64_t depth,
                                  int64_t columns, std::byte* panels) const {
  const int64_t width = gemm_.panel_width;
  const int64_t first_byte = k * bits_ / 8;
  const int64_t bytes = DivideUp((k + depth) * bits_, 8) - first_byte;
  const int64_t first_group = k / group_;
  const int64_t groups = DivideUp(k + depth, group_) - first_group;
  const Launch alone = launch_.OnOneThread();
  const auto stage = [&](const TpTensor& all) {
    return StagedMatrix(
        alone, all,
        Matrices(all, {})[0].From(column, first_group, SizeOf(all.dtype)),
        columns, groups);
  };
  const StagedMatrix scales = stage(scales_);
  const StagedMatrix offsets = stage(offsets_);

  const int64_t room_bytes = (2 * groups * kFloatSize + bytes) * width;
  const Scratch room(launch_.allocator, room_bytes, 1);
  for (int64_t j = 0; j < columns; j += width) {
    const int64_t count = std::min(width, columns - j);
    if (count < width) std::memset(room.data(), 0, room_bytes);
    std::byte* next = room.data();
    const auto transpose = [&](Matrix from, int64_t rows, int64_t size) {
      CopyMatrix(launch_.loops, from.From(j, 0, size).Transposed(),
                 {next, width, rows, count}, size);
      return std::exchange(next, next + rows * width * size);
    };
    const QuantizedPanel panel = {
        .scales = transpose(*scales, groups, kFloatSize),
        .offsets = transpose(*offsets, groups, kFloatSize),
        .bytes = transpose(bytes_.From(column, first_byte, 1), bytes, 1),
        .first = k,
        .depth = depth,
        .group = group_};
    loops_.expand(panels + j * depth * kFloatSize, panel);
  }
}

void QuantizedProduct::MultiplyByPanels() const {
  // Only the shape of the right operand matters.
  std::array<int64_t, 2> shape = {depth_, c_.columns};
  TpTensor right = w_;
  right.shape = shape.data();
  const Products p = Products::Of(gemm_, *x_, right, call_);
  const PanelGemm gemm(launch_.loops, gemm_, depth_, c_.columns);
  const auto multiply = [&](int64_t i, int64_t row, int64_t column, Target c,
                            std::byte* workspace) {
    const auto unpack = [&](int64_t k, int64_t first, int64_t depth,
                            int64_t columns, std::byte* panels) {
      MakePanels(k, column + first, depth, columns, panels);
      return &gemm_;
    };
    const Source source =
        Source::Of(bytes_.From(column, 0, 1).Transposed(), w_.shape[1], 1);
    gemm.Multiply(p.a[i].From(row, 0, kFloatSize), {std::cref(unpack), source},
                  c, workspace, call_.finish);
  };
  ShareParts(launch_, p, {gemm.block_columns(), false, gemm.workspace_bytes()},
             std::cref(multiply));
}

}  // namespace

void MultiplyQuantized(const Launch& launch, const ProductCall& call) {
  const QuantizedProduct product(launch, call);
  if (!product.MultiplyByDots()) product.MultiplyByPanels();
}

}  // namespace tp::cpu
