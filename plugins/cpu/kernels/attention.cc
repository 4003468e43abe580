// Attention and its gradient. They need vector loops, and under `simd=none` the
// runtime decomposes them.
//
// Both take a band of queries at a time against all the keys that those can
// see, so the whole matrix of scores never exists. The queries of all the heads
// that share a key head count as rows of one matrix. In a decoding step, one
// band then holds them all, and reads the key head once.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/kernels/products.h"
#include "plugins/cpu/simd/unpacking_loops.h"

namespace tp::cpu {
namespace {

constexpr int64_t kBandQueries = 16 * kTileRows;
// The keys in a thread's share of one band.
constexpr int64_t kKeyGrain = 64 * kTileRows;

// An input that has a row for each query, once it is broadcast over `batch`:
// q, the cotangent, the mask or the bias.
class QueryRows {
 public:
  QueryRows(const Loops& loops, const TpTensor& x, Ints batch, int64_t queries,
            int64_t columns)
      : all_(Broadcast(x, batch, queries, columns)),
        columns_(columns),
        varies_(Matrices(x, batch)[0].row_stride != 0),
        widen_(loops.Widen(x.dtype)) {}

  // Whether the queries of one head have different rows.
  bool varies() const { return varies_; }
  // These two give dense elements in the compute dtype, in `room` if need be.
  const std::byte* Start(int64_t row, int64_t count, std::byte* room) const {
    return all_.Read(row * columns_, count, room, widen_);
  }
  Matrix Rows(int64_t first, int64_t rows, std::byte* room) const {
    return {Start(first, rows * columns_, room), columns_, 1};
  }

 private:
  static View Broadcast(const TpTensor& x, Ints batch, int64_t queries,
                        int64_t columns) {
    std::array<int64_t, TP_MAX_RANK> shape;
    std::ranges::copy(batch, shape.begin());
    shape[batch.size()] = queries;
    shape[batch.size() + 1] = columns;
    return {x, Ints(shape.data(), batch.size() + 2)};
  }

  View all_;
  int64_t columns_;
  bool varies_;
  MapLoop widen_;
};

// The length of a mask's row without its trailing falses.
int64_t TrimmedLength(const std::byte* mask, int64_t count) {
  static constexpr std::array<std::byte, 32> kFalses{};
  constexpr int64_t kStep = kFalses.size();
  while (count >= kStep &&
         std::memcmp(mask + count - kStep, kFalses.data(), kStep) == 0) {
    count -= kStep;
  }
  while (count > 0 && mask[count - 1] == std::byte{0}) --count;
  return count;
}

struct AttentionOptions {
  const TpTensor* mask;  // Either may be null.
  const TpTensor* bias;
  double scale;
  // Query i sees no key past i + lead.
  int64_t lead;
};

// One call of an attention op. Rows are numbered through all the query heads.
class Attention {
 public:
  // `output` is the result of attention, or its cotangent.
  Attention(const Loops& loops, const TpCall& call, const TpTensor& output,
            const AttentionOptions& options);

  void Forward(const Launch& launch) const;
  void Backward(const Launch& launch) const;

 private:
  // Consecutive rows that have one key head.
  struct Band {
    int64_t first;
    int64_t rows;
    // For each row, the number of keys up to the last one that it may see.
    std::array<int64_t, kBandQueries> visible;
    // Whether the mask hides any of those.
    std::array<bool, kBandQueries> masked;
    int64_t keys = 0;  // The most that a row has.
  };

  Band BandOf(int64_t head, int64_t index, std::byte* room) const;
  // Turns some rows of a band's scores into weights.
  void Weigh(const Band& band, Target scores, int64_t begin, int64_t end,
             std::byte* room) const;
  void BackwardOfHead(const Launch& launch, int64_t head) const;

  // c = a b on this thread, for some rows or columns of a whole product.
  void Multiply(const Launch& launch, Extents whole, Matrix a, Matrix b,
                Target c) const;
  // c = a b on this thread, where `b` is the first `keys` rows of a head of
  // `x`, or their transpose. `x` is k or v.
  void MultiplyByHead(const Launch& launch, Matrix a, const TpTensor& x,
                      Matrix head, int64_t keys, bool transposed,
                      Target c) const;
  // Zeroes a row from `column` on.
  void Clear(Target c, int64_t row, int64_t column = 0) const {
    if (column == c.columns) return;
    std::memset(c.data + (row * c.stride + column) * size_, 0,
                (c.columns - column) * size_);
  }
  // Room for the scores of any band, and for a row of the bias and the mask.
  int64_t ScoresCount() const { return band_ * SpreadStride(keys_, size_); }
  int64_t RowBytes() const { return mask_ || bias_ ? keys_ * (size_ + 1) : 0; }
  int64_t CostOfBand() const {
    return band_ * std::min(keys_ * (depth_ + width_) / 8, kGrain);
  }

  const TpCall& call_;
  const TpTensor& k_;
  const TpTensor& v_;
  const GemmLoops& gemm_;
  const HalfLoops* halves_;  // Null unless k and v hold halves.
  AttentionLoops loops_;
  double scale_;
  int64_t lead_;
  int64_t size_;  // Of an element, in the compute dtype.
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;
  int64_t width_;
  Ints batch_;  // With the query heads last.
  std::vector<int64_t> key_batch_;
  Matrices k_heads_;
  Matrices v_heads_;
  int64_t rows_;  // For each key head, as are the bands.
  int64_t band_;
  int64_t bands_;
  QueryRows q_;
  std::optional<QueryRows> mask_;
  std::optional<QueryRows> bias_;
};

std::vector<int64_t> KeyBatch(Ints batch, const TpTensor& k,
                              const TpTensor& v) {
  const auto heads = [](const TpTensor& x) {
    return x.rank > 2 ? x.shape[x.rank - 3] : 1;
  };
  std::vector<int64_t> result(batch.begin(), batch.end());
  if (!result.empty()) result.back() = std::max(heads(k), heads(v));
  return result;
}

Attention::Attention(const Loops& loops, const TpCall& call,
                     const TpTensor& output, const AttentionOptions& options)
    : call_(call),
      k_(*call.inputs[1]),
      v_(*call.inputs[2]),
      gemm_(*loops.gemm.Find("matmul", ComputeDtype(output.dtype))),
      halves_(loops.halves.Find("matmul", k_.dtype)),
      loops_(loops.attention.Find("nn", ComputeDtype(output.dtype))),
      scale_(options.scale),
      lead_(options.lead),
      size_(gemm_.size),
      queries_(output.shape[output.rank - 2]),
      keys_(k_.shape[k_.rank - 2]),
      depth_(k_.shape[k_.rank - 1]),
      width_(output.shape[output.rank - 1]),
      batch_(ShapeOf(output).first(output.rank - 2)),
      key_batch_(KeyBatch(batch_, k_, v_)),
      k_heads_(k_, key_batch_),
      v_heads_(v_, key_batch_),
      rows_(tp_num_elements(&output) / width_ / k_heads_.count()),
      band_(std::min(rows_, kBandQueries)),
      bands_(DivideUp(rows_, band_)),
      q_(loops, *call.inputs[0], batch_, queries_, depth_) {
  if (options.mask)
    mask_.emplace(loops, *options.mask, batch_, queries_, keys_);
  if (options.bias)
    bias_.emplace(loops, *options.bias, batch_, queries_, keys_);
}

Attention::Band Attention::BandOf(int64_t head, int64_t index,
                                  std::byte* room) const {
  Band band = {.first = head * rows_ + index * band_,
               .rows = std::min(band_, rows_ - index * band_)};
  int64_t query = band.first % queries_;
  int64_t allowed = keys_;
  bool masked = false;
  for (int64_t i = 0; i < band.rows; ++i) {
    if (mask_ && (i == 0 || query == 0 || mask_->varies())) {
      const std::byte* mask = mask_->Start(band.first + i, keys_, room);
      allowed = TrimmedLength(mask, keys_);
      masked = std::memchr(mask, 0, allowed) != nullptr;
    }
    band.masked[i] = masked;
    band.visible[i] = std::clamp<int64_t>(query + lead_ + 1, 0, allowed);
    band.keys = std::max(band.keys, band.visible[i]);
    if (++query == queries_) query = 0;
  }
  return band;
}

void Attention::Weigh(const Band& band, Target scores, int64_t begin,
                      int64_t end, std::byte* room) const {
  for (int64_t i = begin; i < end; ++i) {
    const int64_t row = band.first + i;
    const int64_t count = band.visible[i];
    const void* mask = mask_ && band.masked[i]
                           ? mask_->Start(row, count, room + keys_ * size_)
                           : nullptr;
    loops_.attend(scores.data + i * scores.stride * size_,
                  bias_ ? bias_->Start(row, count, room) : nullptr,
                  static_cast<const uint8_t*>(mask), count, scale_);
    Clear(scores, i, count);
  }
}

void Attention::Multiply(const Launch& launch, Extents whole, Matrix a,
                         Matrix b, Target c) const {
  if (c.columns == 0) return;
  if (whole.depth == 0) {
    for (int64_t row = 0; row < c.rows; ++row) Clear(c, row);
    return;
  }
  const Gemm gemm(launch.loops, gemm_, whole, a, b);
  const Scratch workspace(launch.allocator, gemm.workspace_bytes(), 1);
  gemm.Multiply(a, b, c, workspace.data());
}

void Attention::MultiplyByHead(const Launch& launch, Matrix a,
                               const TpTensor& x, Matrix head, int64_t keys,
                               bool transposed, Target c) const {
  // Up to so many queries, widening the head costs more than the product.
  constexpr int64_t kFewRows = 8;
  const int64_t length = x.shape[x.rank - 1];
  const int64_t depth = transposed ? length : keys;
  if (halves_ != nullptr && c.rows <= kFewRows && keys > 0 &&
      length >= HalfLoops::kMinLength && head.column_stride == 1 &&
      IsAligned(head.data, SizeOf(x.dtype))) {
    return RunHalves(
        launch, gemm_, *halves_, transposed ? halves_->dots : halves_->sweep,
        TilesOf(a, transposed ? head.Transposed() : head, c, depth, false), c);
  }
  const StagedMatrix b(launch, x, head, keys, length);
  Multiply(launch, {c.rows, depth, c.columns}, a,
           transposed ? (*b).Transposed() : *b, c);
}

void Attention::Forward(const Launch& launch) const {
  const Launch alone = launch.OnOneThread();
  const auto body = [&](int64_t task, int64_t end) {
    // A decoding step's temporaries are small, and threads contend for the
    // allocator.
    using Room = SmallScratch<2 * kTileBytes>;
    Room q_room(launch.allocator, band_ * depth_ * size_);
    Room scores_room(launch.allocator, ScoresCount() * size_);
    Room row_room(launch.allocator, RowBytes());
    for (; task < end; ++task) {
      const int64_t head = task / bands_;
      const Band band = BandOf(head, task % bands_, row_room.data());
      const StagedRows out(alone, *call_.results[0], band.first, band.rows);
      const Target scores = {scores_room.data(), SpreadStride(band.keys, size_),
                             band.rows, band.keys};
      MultiplyByHead(alone, q_.Rows(band.first, band.rows, q_room.data()), k_,
                     k_heads_[head], band.keys, /*transposed=*/true, scores);
      Weigh(band, scores, 0, band.rows, row_room.data());
      MultiplyByHead(alone, scores.AsMatrix(), v_, v_heads_[head], band.keys,
                     /*transposed=*/false, *out);
      out.Finish();
    }
  };
  launch.For(k_heads_.count() * bands_, GrainFor(CostOfBand()), body);
}

// All the bands of a head add to its dk and dv, in their order. So threads take
// whole heads if there are enough, and otherwise share each band. The sums are
// the same either way.
void Attention::Backward(const Launch& launch) const {
  const int64_t heads = k_heads_.count();
  const bool shares_bands = heads % launch.threads != 0 &&
                            heads < 4 * int64_t{launch.threads} &&
                            keys_ >= 2 * kKeyGrain;
  const Launch alone = launch.OnOneThread();
  const auto body = [&](int64_t head, int64_t end) {
    for (; head < end; ++head)
      BackwardOfHead(shares_bands ? launch : alone, head);
  };
  (shares_bands ? alone : launch)
      .For(heads, GrainFor(2 * bands_ * CostOfBand()), body);
}

void Attention::BackwardOfHead(const Launch& launch, int64_t head) const {
  const QueryRows cotangent(launch.loops, *call_.inputs[3], batch_, queries_,
                            width_);
  const StagedMatrix k(launch, k_, k_heads_[head], keys_, depth_);
  const StagedMatrix v(launch, v_, v_heads_[head], keys_, width_);
  const StagedRows dk(launch, *call_.results[1], head * keys_, keys_);
  const StagedRows dv(launch, *call_.results[2], head * keys_, keys_);
  for (int64_t key = 0; key < keys_; ++key) {
    Clear(*dk, key);
    Clear(*dv, key);
  }
  const Scratch q_room(launch.allocator, band_ * depth_, size_);
  const Scratch g_room(launch.allocator, band_ * width_, size_);
  const Scratch scores_room(launch.allocator, ScoresCount(), size_);
  const Scratch d_scores_room(launch.allocator, ScoresCount(), size_);
  const Scratch mask_room(launch.allocator, RowBytes(), 1);

  for (int64_t index = 0; index < bands_; ++index) {
    const Band band = BandOf(head, index, mask_room.data());
    const Matrix q = q_.Rows(band.first, band.rows, q_room.data());
    const Matrix g = cotangent.Rows(band.first, band.rows, g_room.data());
    const StagedRows dq(launch, *call_.results[0], band.first, band.rows);
    const int64_t stride = SpreadStride(band.keys, size_);
    const Target scores = {scores_room.data(), stride, band.rows, band.keys};
    const Target d_scores = {d_scores_room.data(), stride, band.rows,
                             band.keys};

    launch.For(band.keys, kKeyGrain, [&](int64_t key, int64_t end) {
      const auto compare = [&](Matrix x, int64_t depth, Matrix y, Target c) {
        Multiply(launch, {band.rows, depth, band.keys}, x,
                 y.From(key, 0, size_).Transposed(),
                 c.Columns(key, end, size_));
      };
      compare(q, depth_, *k, scores);
      compare(g, width_, *v, d_scores);
    });
    // Each share of the rows packs k again, so a thread gets only one share.
    const int64_t share =
        RoundUp(DivideUp(band.rows, launch.threads), kTileRows);
    launch.For(band.rows, share, [&](int64_t row, int64_t end) {
      const Scratch row_room(launch.allocator, RowBytes(), 1);
      for (int64_t i = row; i < end; ++i) {
        Weigh(band, scores, i, i + 1, row_room.data());
        loops_.backward(d_scores.data + i * stride * size_,
                        scores.data + i * stride * size_, band.visible[i],
                        scale_);
        Clear(d_scores, i, band.visible[i]);
      }
      Multiply(launch, {band.rows, band.keys, depth_},
               d_scores.Rows(row, end, size_).AsMatrix(), *k,
               (*dq).Rows(row, end, size_));
    });
    dq.Finish();
    launch.For(band.keys, kKeyGrain, [&](int64_t key, int64_t end) {
      const auto add = [&](Target weights, Matrix x, Target sums) {
        if (sums.columns == 0) return;
        AddProduct(gemm_, weights.AsMatrix().Transposed().From(key, 0, size_),
                   x, sums.Rows(key, end, size_), band.rows);
      };
      add(scores, g, *dv);
      add(d_scores, q, *dk);
    });
  }
  dk.Finish();
  dv.Finish();
}

// nn.attention's `causal` is a bool, and the other ops' is None or a word.
int64_t LeadOf(const TpAttr& causal, int64_t queries, int64_t keys) {
  if (causal.kind == TP_STRING) {
    return std::string_view(causal.string) == "last" ? keys - queries : 0;
  }
  return causal.kind == TP_BOOL && causal.i != 0 ? 0 : keys;
}

void RunAttention(const Launch& launch, const TpCall& call, bool backward) {
  const auto input = [&](size_t i) {
    return i < call.num_inputs ? call.inputs[i] : nullptr;
  };
  const TpTensor& output = backward ? *call.inputs[3] : *call.results[0];
  const TpTensor& k = *call.inputs[1];
  const int64_t keys = k.shape[k.rank - 2];
  const bool is_zero = keys == 0 || tp_num_elements(&output) == 0;
  for (TpTensor* slot : std::span(call.results, call.num_results)) {
    std::byte* data = launch.Allocate(*slot);
    if (is_zero && data != nullptr) std::memset(data, 0, tp_num_bytes(slot));
  }
  if (is_zero) return;
  // Broadcast keys can be so many that the size of their scores would overflow.
  if (keys > int64_t{1} << 48) {
    throw Error(TP_RESOURCE_EXHAUSTED, "too many keys to hold their scores");
  }
  const Attention attention(
      launch.loops, call, output,
      {.mask = input(backward ? 4 : 3),
       .bias = input(backward ? 5 : 4),
       .scale = call.attrs[0].f,
       .lead = LeadOf(call.attrs[1], output.shape[output.rank - 2], keys)});
  backward ? attention.Backward(launch) : attention.Forward(launch);
}

}  // namespace

Kernel FindAttention(const KernelQuery& query) {
  const bool backward = query.op == "nn.attention_backward";
  if ((query.op != "nn.attention" && query.op != "nn.grouped_attention" &&
       !backward) ||
      !query.loops.attention.Find("nn", ComputeDtype(query.operands)).attend) {
    return nullptr;
  }
  return [backward](const Launch& launch, const TpCall& call) {
    RunAttention(launch, call, backward);
  };
}

}  // namespace tp::cpu
