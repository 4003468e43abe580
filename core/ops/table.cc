#include "core/ops/table.h"

#include <absl/cleanup/cleanup.h>

#include <deque>
#include <map>
#include <memory>
#include <utility>

#include "core/base/global_lock.h"

namespace tensorplug {

// Each is defined by the file of its name.
std::span<const Row> CreationRows();
std::span<const Row> RandomRows();
std::span<const Row> ElementwiseRows();
std::span<const Row> TranscendentalRows();
std::span<const Row> ComplexRows();
std::span<const Row> LogicRows();
std::span<const Row> ReductionRows();
std::span<const Row> SequenceRows();
std::span<const Row> SortingRows();
std::span<const Row> LinearAlgebraRows();
std::span<const Row> ManipulationRows();
std::span<const Row> JoiningRows();
std::span<const Row> RearrangementRows();
std::span<const Row> IndexingRows();
std::span<const Row> AdjointRows();
std::span<const Row> NnRows();
std::span<const Row> LinalgRows();
std::span<const Row> FftRows();
std::span<const Row> CollectiveRows();

namespace {

bool IsMap(const Row& row, const Signature& signature) {
  const auto is_operand = [](const TpParam* param) {
    return param->kind == TP_OPERAND;
  };
  return row.shape == Broadcast && row.view == nullptr && row.shape_only == 0 &&
         !signature.params.empty() &&
         std::ranges::all_of(signature.params, is_operand);
}

struct OpTable {
  std::deque<Op> ops;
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

  StatusOr<const Op*> Add(const Row& row, const TpOpRow& registered = {}) {
    TP_ASSIGN_OR_RETURN(Signature signature, ParseSignature(row.signature));
    if (by_name.contains(signature.name)) {
      return Fail(TP_ALREADY_EXISTS, "op {} already exists", signature.name);
    }
    if (registered.signature != nullptr) {
      TP_RETURN_IF_ERROR(CheckVendor(signature.name));
    }
    if (ops.size() == kMaxOps) {
      return Fail(TP_RESOURCE_EXHAUSTED, "the table is full, with {} ops",
                  kMaxOps);
    }
    uint32_t flags = row.flags;
    if (!row.writes) flags |= TP_OP_PURE;
    if (row.view != nullptr) flags |= TP_OP_VIEW;
    const TpOp exposed = {.struct_size = sizeof(TpOp),
                          .name = signature.name,
                          .doc = row.doc,
                          .params = signature.params.data(),
                          .num_params = signature.params.size(),
                          .num_results = row.results,
                          .flags = flags,
                          .tolerance = row.tolerance};
    const bool is_map = IsMap(row, signature);
    const Op& op = ops.emplace_back(
        Op{exposed, row, ops.size(), std::move(signature), is_map, registered});
    absl::Cleanup undo = [&] { ops.pop_back(); };
    by_name[op.name] = &op;
    std::move(undo).Cancel();
    return &op;
  }
};

// Guarded by Table::kRecords.
OpTable& TheTable() {
  static OpTable* const table = [] {
    auto built_in = std::make_unique<OpTable>();
    for (const auto family :
         {CreationRows, RandomRows, ElementwiseRows, TranscendentalRows,
          ComplexRows, LogicRows, ReductionRows, SequenceRows, SortingRows,
          LinearAlgebraRows, ManipulationRows, JoiningRows, RearrangementRows,
          IndexingRows, AdjointRows, NnRows, LinalgRows, FftRows,
          CollectiveRows}) {
      for (const Row& row : family()) built_in->Add(row).value();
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
  return index < TheTable().ops.size() ? &TheTable().ops[index] : nullptr;
}

const TpSample* OpSample(const Op& op, size_t index) {
  const auto lock = Lock(Table::kRecords);
  auto& samples = TheTable().samples;
  if (!samples.contains(&op)) {
    samples.emplace(&op, ParseSamples(op.signature, op.row.samples).value());
  }
  const std::vector<TpSample>& list = samples.at(&op).list;
  return index < list.size() ? &list[index] : nullptr;
}

StatusOr<const Op*> AddOp(const Row& row, const TpOpRow& registered) {
  const auto lock = Lock(Table::kRecords);
  return TheTable().Add(row, registered);
}

}  // namespace tensorplug
