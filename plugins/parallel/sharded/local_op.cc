#include "plugins/parallel/sharded/local_op.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

namespace tp::sharded {
namespace {

// Null for any op but those whose attributes are all shapes or bounds.
const TpOp* OpForPieces(std::string_view name) {
  constexpr std::array kNames = {"broadcast_to", "reshape", "slice", "update"};
  const auto* found = std::ranges::find(kNames, name);
  return found != kNames.end() ? api->op_find(*found) : nullptr;
}

// The attributes of a call. Anyone can make one, so they are checked.
class Table {
 public:
  explicit Table(const TpCall& call)
      : op_(OpForPieces(call.attrs[0].string)),
        rank_(call.attrs[1].i),
        all_(IntsOf(call.attrs[2])) {
    const TpTensor& marker = *call.inputs[1];
    if (op_ == nullptr) {
      throw Error(TP_INVALID_ARGUMENT,
                  "op must be broadcast_to, reshape, slice or update");
    }
    if (rank_ < 1 || rank_ > TP_MAX_RANK || marker.rank != 2 ||
        marker.shape[1] >= num_rows() || num_rows() == 0) {
      throw Error(TP_INVALID_ARGUMENT, "the table does not suit the marker");
    }
    member_ = marker.shape[1];
  }

  const TpOp* op() const { return op_; }
  // TP_UNKNOWN_DIM on a composite device that has several members.
  int64_t member() const { return member_; }
  int64_t num_attrs() const {
    return std::count_if(op_->params, op_->params + op_->num_params,
                         [](const TpParam* p) { return p->kind == TP_INTS; });
  }
  int64_t num_rows() const {
    return std::ssize(all_) / ((1 + num_attrs()) * rank_);
  }
  Ints Entry(int64_t row, int64_t column) const {
    return all_.subspan((row * (1 + num_attrs()) + column) * rank_, rank_);
  }

 private:
  const TpOp* const op_;
  const int64_t rank_;
  const Ints all_;
  int64_t member_;
};

TpError* Infer(const TpCall* call, DLDataType* /*dtype*/, int32_t* rank,
               int64_t* shape) {
  return Guard([&] {
    const Table table(*call);
    const Ints own = table.Entry(std::max<int64_t>(table.member(), 0), 0);
    *rank = static_cast<int32_t>(own.size());
    std::ranges::copy(own, shape);
    if (table.member() != TP_UNKNOWN_DIM) return;
    for (int64_t row = 1; row < table.num_rows(); ++row) {
      const Ints other = table.Entry(row, 0);
      for (size_t axis = 0; axis < own.size(); ++axis) {
        if (other[axis] != own[axis]) shape[axis] = TP_UNKNOWN_DIM;
      }
    }
  });
}

TpError* Decompose(const TpContext* context, const TpCall* call) {
  return Guard([&] {
    const Table table(*call);
    if (table.member() == TP_UNKNOWN_DIM) return false;
    std::vector<TpAttr> attrs;
    for (int64_t i = 1; i <= table.num_attrs(); ++i) {
      attrs.push_back(Attr(table.Entry(table.member(), i)));
    }
    const TpTensor* inputs[] = {call->inputs[0], call->inputs[2]};
    const TpCall own = {.struct_size = sizeof own,
                        .op = table.op(),
                        .inputs = inputs,
                        .num_inputs = inputs[1] != nullptr ? 2U : 1U,
                        .attrs = attrs.data(),
                        .num_attrs = attrs.size(),
                        .results = call->results,
                        .num_results = 1,
                        .donated = call->donated & 1};
    Check(api->run(context, &own));
    return true;
  });
}

}  // namespace

const TpOp* LocalOp() {
  static const TpOp* const op = [] {
    const TpOpRow row = {
        .struct_size = sizeof row,
        .signature =
            "sharded.local(x, marker: mask, value = None, *, op: str, "
            "rank: int, table: ints)",
        .doc =
            "For the sharded device: an op with attributes that differ "
            "between components.",
        .infer = Infer,
        .decompose = Decompose};
    const TpOp* added = api->op_find("sharded.local");
    if (added == nullptr) Check(api->op_register(&row, &added));
    return added;
  }();
  return op;
}

}  // namespace tp::sharded
