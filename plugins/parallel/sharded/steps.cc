#include "plugins/parallel/sharded/steps.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "plugins/parallel/sharded/local_op.h"

namespace tp::sharded {

void Notes::Gather::Report(const TpContext* context) const {
  if (context->profiled == 0) return;
  // Its time is with the mesh's all_gather.
  const TpTiming timing = {.struct_size = sizeof timing,
                           .call = context->profiled,
                           .ops = name.c_str(),
                           .dtype = dtype,
                           .shape = {shape.data(), shape.size()}};
  api->profile_add(&timing);
}

void Steps::Run(TpCall call, std::span<Tensor> results) const {
  call.struct_size = sizeof call;
  call.device = mesh.device();
  call.results = Out(results);
  call.num_results = results.size();
  Check(api->run(context, &call));
}

Tensor Steps::RunOn(TpCall call, std::span<const Tensor> parts) const {
  call.inputs = Lend(parts).data;
  call.num_inputs = parts.size();
  call.donated = 0;
  Tensor result;
  Run(call, {&result, 1});
  return result;
}

Tensor Steps::Run(const char* op, const std::vector<Tensor>& inputs,
                  std::initializer_list<Attr> attrs) const {
  return Op(op)(inputs, attrs, Device(mesh.device()), context);
}

Tensor Steps::Upload(DLDataType dtype, Ints shape, const void* host) const {
  Tensor part;
  Check(api->from_host(context, mesh.device(), dtype,
                       {shape.data(), shape.size()}, host, part.out()));
  return part;
}

Tensor Steps::Collective(const char* op, const Value& value, Tensor part,
                         Levels levels, std::vector<TpAttr> attrs,
                         const char* why) const {
  attrs.emplace_back();
  const auto run = [&](Levels some, const Attr& level) {
    if (notes_ != nullptr) {
      notes_->collectives += std::string(op) + LevelsText(mesh, some) + " of " +
                             api->dtype_name(value.dtype) +
                             ShapeText(value.shape) + ", for " +
                             (why != nullptr ? why : cause) + "\n";
    }
    attrs.back() = level;
    part = RunOn(
        {.op = Op(op).get(), .attrs = attrs.data(), .num_attrs = attrs.size()},
        {&part, 1});
  };
  if (levels == mesh.levels()) {
    run(levels, {});
    return part;
  }
  for (int level = mesh.depth() - 1; level >= 0; --level) {
    if ((levels >> level & 1) != 0) run(1U << level, level);
  }
  return part;
}

void Steps::NoteGather(const Value& value) const {
  const std::string_view origin = cause;
  Notes::Gather gather = {
      "gather for " + std::string(origin.substr(0, origin.find(' '))),
      value.dtype, value.shape};
  if (notes_ == nullptr) return gather.Report(context);
  notes_->gathers.push_back(std::move(gather));
}

Tensor Steps::Local(const char* op, Borrowed inputs, Levels levels,
                    const std::function<Row(int64_t)>& row,
                    bool must_vary) const {
  const Row first = row(0);
  bool differs = must_vary && levels != 0;
  Shape table;
  for (int64_t member = 0; member < mesh.CountMembers(levels); ++member) {
    const Row own = member == 0 ? first : row(member);
    differs |= !std::equal(own.begin() + 1, own.end(), first.begin() + 1);
    for (const Shape& entry : own) {
      table.insert(table.end(), entry.begin(), entry.end());
    }
  }
  std::vector<TpAttr> attrs;
  if (differs) {
    inputs.insert(inputs.begin() + 1, mesh.Marker(levels).get());
    attrs = {Attr(op), Attr(first[0].size()), Attr(table)};
  } else {
    for (const Shape& entry : std::span(first).subspan(1)) {
      attrs.push_back(Attr(entry));
    }
  }
  Tensor result;
  Run({.op = differs ? LocalOp() : Op(op).get(),
       .inputs = inputs.data(),
       .num_inputs = inputs.size(),
       .attrs = attrs.data(),
       .num_attrs = attrs.size(),
       .donated = op == std::string_view("update") ? 1U : 0U},
      {&result, 1});
  return result;
}

Tensor Steps::ToLocalShape(const char* op, const Tensor& part,
                           const Splits& splits, Ints shape,
                           bool must_vary) const {
  const auto row = [&](int64_t member) {
    return Row(2, LocalShape(mesh, splits, member, shape));
  };
  return Local(op, {part.get()}, LevelsOf(splits), row, must_vary);
}

Tensor Steps::PerMember(Levels levels, Ints numbers) const {
  const Tensor all =
      Upload(kDtypeOf<int64_t>, Shape{std::ssize(numbers)}, numbers.data());
  const Tensor own = Local("slice", {all.get()}, levels, [](int64_t member) {
    return Row{{1}, {member}, {member + 1}, {1}};
  });
  return Run("reshape", {own}, {Ints()});
}

Tensor NeutralZero(DLDataType dtype) {
  if (dtype.code == kDLBool) return false;
  if (dtype.code == kDLInt || dtype.code == kDLUInt) return 0;
  if (dtype.code != kDLComplex) return -0.0;
  constexpr double kBoth[] = {-0.0, -0.0};
  Tensor zero;
  Check(api->scalar({kDLComplex, 128, 1}, kBoth, zero.out()));
  return zero;
}

}  // namespace tp::sharded
