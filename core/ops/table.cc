#include "core/ops/table.h"

#include <absl/cleanup/cleanup.h>

#include <deque>
#include <map>
#include <memory>
#include <utility>

#include "core/base/global_lock.h"

namespace tensorplug {

// Each is defined by the file of its name.
using Family = std::span<const OpDef>();
Family MovementOps, CallbackOps, CreationOps, RandomOps, ConversionOps,
    ElementwiseOps, TranscendentalOps, ComplexOps, LogicOps, ReductionOps,
    SequenceOps, SortingOps, LinearAlgebraOps, ManipulationOps, JoiningOps,
    RearrangementOps, IndexingOps, MergedAxesOps, AdjointOps, PaddingOps,
    ActivationOps, NormalizationOps, AttentionOps, ConvolutionOps, PoolingOps,
    LowPrecisionOps, LinalgOps, FftOps, CollectiveOps;

namespace {

// The ops that all others decompose into, apart from those of linalg and fft.
constexpr std::string_view kPrimitives[] = {
    // Making and converting.
    "arange", "astype", "bitcast",
    // Moving elements.
    "reshape", "permute_dims", "broadcast_to", "slice", "concat",
    // Indices.
    "take", "scatter_add", "flatnonzero",
    // Arithmetic.
    "add", "multiply", "divide", "floor_divide", "remainder", "floor",
    // Functions.
    "sqrt", "exp", "log", "sin", "cos",
    // Bits and comparisons.
    "bitwise_and", "bitwise_right_shift", "equal", "less", "where",
    // Reducing.
    "sum", "max", "matmul"};

bool IsMap(const OpDef& def, const Signature& signature) {
  const auto is_operand = [](const TpParam* param) {
    return param->kind == TP_OPERAND;
  };
  return def.shape == Broadcast && def.view == nullptr && def.shape_only == 0 &&
         !signature.params.empty() &&
         std::ranges::all_of(signature.params, is_operand);
}

struct OpTable {
  std::deque<Op> ops;  // The internal ones come first.
  size_t num_internal = 0;
  std::map<std::string_view, const Op*> by_name;
  std::map<const Op*, Samples> samples;  // Parsed on first use.

  // A later version may add any op to a namespace of ours.
  Status CheckVendor(std::string_view name) const {
    const std::string_view prefix = name.substr(0, name.find('.') + 1);
    const auto sibling = by_name.lower_bound(prefix);
    if (sibling == by_name.end() || !sibling->first.starts_with(prefix) ||
        sibling->second->registered.signature != nullptr) {
      return OkStatus();
    }
    return Invalid("names that start with `{}` are kept for built-in ops",
                   prefix);
  }

  StatusOr<const Op*> Add(const OpDef& def, const TpOpRow& registered = {}) {
    TP_ASSIGN_OR_RETURN(Signature signature, ParseSignature(def.signature));
    if (by_name.contains(signature.name)) {
      return Fail(TP_ALREADY_EXISTS, "op {} already exists", signature.name);
    }
    if (registered.signature != nullptr) {
      TP_RETURN_IF_ERROR(CheckVendor(signature.name));
    }
    const size_t index = ops.size() - num_internal;
    if (index == kMaxOps) {
      return Fail(TP_RESOURCE_EXHAUSTED, "the table is full, with {} ops",
                  kMaxOps);
    }
    uint32_t flags = def.flags;
    if (!def.writes) flags |= TP_OP_PURE;
    if (def.view != nullptr) flags |= TP_OP_VIEW;
    if (std::ranges::count(kPrimitives, signature.name) != 0) {
      flags |= TP_OP_PRIMITIVE;
    }
    // Nothing is known of how a registered op treats its elements.
    const bool is_elementwise =
        def.shape == Broadcast && registered.signature == nullptr;
    const TpOp exposed = {
        .struct_size = sizeof(TpOp),
        .name = signature.name,
        .doc = def.doc,
        .params = signature.params.data(),
        .num_params = signature.params.size(),
        .num_results = def.results,
        .flags = flags,
        .tolerance = def.tolerance,
        .traits = def.traits | (is_elementwise ? TP_TRAIT_ELEMENTWISE : 0),
        .cost = def.cost.value_or(def.view != nullptr ? TP_COST_VIEW
                                                      : TP_COST_INPUTS),
        .combiner = def.combiner};
    const bool is_map = IsMap(def, signature);
    const Op& op = ops.emplace_back(
        Op{exposed, def, index, std::move(signature), is_map, registered});
    absl::Cleanup undo = [&] { ops.pop_back(); };
    by_name[op.name] = &op;
    std::move(undo).Cancel();
    if (def.internal) ++num_internal;
    return &op;
  }
};

// Guarded by Table::kRecords.
OpTable& TheTable() {
  static OpTable* const table = [] {
    auto built_in = std::make_unique<OpTable>();
    for (const auto family :
         {MovementOps,       CallbackOps,     CreationOps,
          RandomOps,         ConversionOps,   ElementwiseOps,
          TranscendentalOps, ComplexOps,      LogicOps,
          ReductionOps,      SequenceOps,     SortingOps,
          LinearAlgebraOps,  ManipulationOps, JoiningOps,
          RearrangementOps,  IndexingOps,     AdjointOps,
          PaddingOps,        ActivationOps,   NormalizationOps,
          AttentionOps,      ConvolutionOps,  PoolingOps,
          LowPrecisionOps,   LinalgOps,       FftOps,
          CollectiveOps,     MergedAxesOps}) {
      for (const OpDef& def : family()) built_in->Add(def).value();
    }
    return built_in.release();
  }();
  return *table;
}

}  // namespace

const Op* FindOp(std::string_view name) {
  const auto lock = Lock(Table::kRecords);
  const auto found = TheTable().by_name.find(name);
  return found != TheTable().by_name.end() ? found->second : nullptr;
}

const Op* OpAt(size_t index) {
  const auto lock = Lock(Table::kRecords);
  const OpTable& table = TheTable();
  if (index >= table.ops.size() - table.num_internal) return nullptr;
  return &table.ops[table.num_internal + index];
}

const TpSample* OpSample(const Op& op, size_t index) {
  const auto lock = Lock(Table::kRecords);
  auto& samples = TheTable().samples;
  if (!samples.contains(&op)) {
    samples.emplace(&op, ParseSamples(op.signature, op.def.samples).value());
  }
  const std::vector<TpSample>& list = samples.at(&op).list;
  return index < list.size() ? &list[index] : nullptr;
}

StatusOr<const Op*> AddOp(const OpDef& def, const TpOpRow& registered) {
  const auto lock = Lock(Table::kRecords);
  return TheTable().Add(def, registered);
}

}  // namespace tensorplug
