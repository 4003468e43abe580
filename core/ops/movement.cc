// The internal ops that move tensors between devices. A call's device is the
// one that it moves to or, for unpack and unshard, the composite one.

#include "core/ops/movement.h"

#include <bit>

#include "core/device/mesh.h"
#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

Status CheckParts(Args parts) {
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] == nullptr) return Invalid("part {} is missing", i);
    if (parts[i]->dtype != parts[0]->dtype) {
      return Fail(TP_UNIMPLEMENTED, "parts 0 and {} differ in dtype: {} and {}",
                  i, DtypeName(parts[0]->dtype), DtypeName(parts[i]->dtype));
    }
    if (parts[i]->rank != parts[0]->rank) {
      return Invalid("parts 0 and {} differ in rank: shapes {} and {}", i,
                     ShapeText(ShapeOf(*parts[0])),
                     ShapeText(ShapeOf(*parts[i])));
    }
  }
  return OkStatus();
}

Status TransferType(Call& call) {
  const Tensor& x = call.input(0);
  call.results[0] =
      Type{call.device, call.device->Narrowed(x.dtype), ToDims(x.dims()),
           x.device == call.device ? x.varies : 0};
  return call.device->CheckHolds(call.dtype());
}

Status CheckedCastType(Call& call) {
  call.results[0] = Type::Of(call.input(0));
  call.dtype() = call.attrs[0].dtype;
  return OkStatus();
}

Status PackType(Call& call) {
  TP_ASSIGN_OR_RETURN(call.results[0], PackedType(*call.device, call.inputs));
  return OkStatus();
}

Status UnpackTypes(Call& call) {
  if (!call.device->has_parts()) return NotComposite();
  const Tensor& x = call.input(0);
  // A sharded tensor unpacks to one tensor on the mesh. Its type does not tell
  // how it is split, so the dimensions of the pieces are unknown.
  if (call.device->shards()) {
    Device& mesh = call.device->component(0);
    call.results[0] =
        Type{&mesh, x.dtype, Dims(x.rank, TP_UNKNOWN_DIM), LevelBits(mesh)};
    return OkStatus();
  }
  call.results.resize(call.device->num_components);
  for (size_t i = 0; i < call.results.size(); ++i) {
    Device& component = call.device->component(i);
    call.results[i] = Type{&component, x.dtype, ToDims(x.dims()),
                           x.varies >> 1 & LevelBits(component)};
  }
  return OkStatus();
}

// The result of `shard` on a sharded device, which shows whole tensors. If the
// input's parts differ, they are the pieces of the result, which is so many
// times as long. Canonical: the level is counted from the outside.
Status ShardedResultType(Call& call) {
  const Device& mesh = call.device->component(0);
  const int depth = std::popcount(LevelBits(mesh));
  uint32_t levels = LevelBits(mesh);
  if (TpAttr& level = call.attrs[1]; level.kind != TP_NONE) {
    TP_RETURN_IF_ERROR(CanonicalLevel(level, depth));
    levels = 1U << level.i;
  }
  const uint32_t varies = call.input(0).varies;
  if ((varies & ~levels) != 0) {
    return Invalid("the parts differ on another level than {}",
                   call.attrs[1].i);
  }
  for (int level = 0; level < depth; ++level) {
    if ((varies >> level & 1) == 0) continue;
    TP_RETURN_IF_ERROR(
        Multiply(call.shape()[call.attrs[0].i], CountMembers(mesh, level)));
  }
  return CheckSize(call.shape(), call.dtype());
}

Status ShardType(Call& call) {
  const Tensor& x = call.input(0);
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, x.rank));
  TP_RETURN_IF_ERROR(TransferType(call));
  const bool shards = call.device->shards();
  if (x.varies != 0 && !(shards && x.device == call.device->components[0])) {
    return Fail(TP_FAILED_PRECONDITION,
                "the tensor is not replicated, so it has no one value; use "
                "unpack or unshard");
  }
  if (shards) return ShardedResultType(call);
  if (call.attrs[1].kind != TP_NONE) {
    return Invalid("only sharded({}) splits over one level", call.device->name);
  }
  call.results[0].varies = LevelBits(*call.device);
  int64_t& length = call.shape()[call.attrs[0].i];
  length = PartLength(*call.device, kAllLevels, length);
  return OkStatus();
}

Status UnshardType(Call& call) {
  const Tensor& x = call.input(0);
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, x.rank));
  call.results[0] = Type{&call.device->first_leaf(), x.dtype, ToDims(x.dims())};
  TP_RETURN_IF_ERROR(Multiply(call.shape()[call.attrs[0].i],
                              CountMembers(*call.device, kAllLevels)));
  return CheckSize(call.shape(), x.dtype);
}

// The fraction of a cotangent that every plain component gets, or 0 if their
// fractions differ.
double EvenShare(const Device& device, uint32_t varies) {
  if (!device.composite()) return 1;
  const double share = EvenShare(device.component(0), varies >> 1);
  for (size_t i = 1; i < device.num_components; ++i) {
    if (EvenShare(device.component(i), varies >> 1) != share) return 0;
  }
  return (varies & 1) != 0 ? share : share / device.total_components;
}

// Each plain component's fraction of `whole`, divided level by level.
Expr Shares(const Scope& s, Device& device, uint32_t varies, DLDataType dtype,
            double whole) {
  if (!device.composite()) {
    return s.Run<"full">({whole}, {Ints(), dtype}, &device);
  }
  if ((varies & 1) == 0) whole /= device.total_components;
  std::vector<Expr> parts(device.num_components);
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = Shares(s, device.component(i), varies >> 1, dtype, whole);
  }
  return s.Run(BuiltIn<"pack">(), parts, {}, &device);
}

// The cotangent of `source`, given `g`, that of its copy. A copy onto a
// composite device replicates, and a copy off one reads a replicated value.
Expr CopyBack(const Backward& b, Expr g, const Expr& source) {
  if (!g.present() || g.device() == source.device()) return g;
  const bool in_shares = b.request.replicas == Replicas::kShares;
  if (in_shares && g.device()->composite()) {
    g = b.Run<"all_reduce">({g}, {}, g.device());
  }
  g = b.Run<"transfer">({g}, {}, source.device());
  return in_shares ? DivideAmongReplicas(b, g, 0) : g;
}

Expr TransferBackward(const Backward& b) {
  return CopyBack(b, b.cotangent(), b.own());
}

StatusOr<Tensors> PackBackward(const Backward& b) {
  const std::vector<Expr> parts = b.RunAll<"unpack">({b.cotangent()});
  TP_RETURN_IF_ERROR(parts[0].value().status());
  std::vector<Expr> pulled;
  for (const size_t i : b.request.wanted) {
    pulled.push_back(CopyBack(b, parts[i], b.input(i)));
  }
  return ValuesOf(pulled);
}

Status NoDerivativeOfPieces() {
  return Fail(TP_FAILED_PRECONDITION,
              "a gradient cannot pass between a split tensor and its pieces; "
              "watch the whole tensor");
}

Expr UnpackBackward(const Backward& b) {
  if (b.call.device->shards()) return NoDerivativeOfPieces();
  std::vector<Expr> parts(b.call.results.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = b.cotangent(i);
  return b.Run(BuiltIn<"pack">(), parts, {});
}

Expr ShardBackward(const Backward& b) {
  if (b.call.device->shards()) {
    if (b.call.inputs[0]->varies != 0) return NoDerivativeOfPieces();
    return TransferBackward(b);
  }
  return CopyBack(b, b.Run<"unshard">({b.cotangent()}, {b.attr(0)}), b.own());
}

// Component 0 has the cotangent, and scatters it into the shapes of the parts.
Expr UnshardBackward(const Backward& b) {
  const Expr copies = b.Run<"transfer">({b.cotangent()});
  const Expr once = b.Where(b.Run<"component_index">({}) == 0, copies, 0);
  return b.Run<"reduce_scatter_like">({once, b.ZerosLike(b.own())},
                                      {b.attr(0)});
}

// Fills in what the rows have in common.
constexpr OpDef Movement(OpDef def) {
  def.derivative.reads = kReadsNothing;
  def.derivative.linear = true;
  def.internal = true;
  return def;
}

constexpr OpDef kMovement[] = {
    Movement({.signature = "transfer(x, /, copy: bool = None)",
              .shape = TransferType,
              .identity = SameValue,
              .derivative = {TransferBackward}}),
    // As astype, but a value that does not fit is an error.
    Movement({.signature = "checked_cast(x, /, dtype: dtype)",
              .shape = CheckedCastType,
              .derivative = {PassThrough}}),
    Movement({.signature = "pack(parts: operands, /)",
              .shape = PackType,
              .derivative = {.rule_all = PackBackward},
              .flags = TP_OP_COLLECTIVE}),
    Movement({.signature = "unpack(x, /)",
              .shape = UnpackTypes,
              .derivative = {UnpackBackward},
              .flags = TP_OP_COLLECTIVE,
              .copy_on_write = true}),
    Movement({.signature = "shard(x, /, axis: int, level: int = None)",
              .shape = ShardType,
              .derivative = {ShardBackward},
              .flags = TP_OP_COLLECTIVE}),
    Movement({.signature = "unshard(x, /, axis: int)",
              .shape = UnshardType,
              .derivative = {UnshardBackward},
              .flags = TP_OP_COLLECTIVE}),
};

}  // namespace

std::span<const OpDef> MovementOps() { return kMovement; }

StatusOr<Type> PackedType(Device& device, Args parts) {
  if (!device.composite()) return NotComposite();
  if (parts.size() != device.num_components) {
    return Invalid("needs {} part{}, one for each component{}, but got {}",
                   device.num_components, device.num_components == 1 ? "" : "s",
                   device.spans_processes() ? " in this process" : "",
                   parts.size());
  }
  TP_RETURN_IF_ERROR(CheckParts(parts));
  const DLDataType dtype = device.Narrowed(parts[0]->dtype);
  TP_RETURN_IF_ERROR(device.CheckHolds(dtype));
  Type type = {&device, dtype, ToDims(ShapeOf(*parts[0])), 1};
  for (const TpTensor* part : parts) {
    type.varies |= part->varies << 1;
    for (int32_t axis = 0; axis < part->rank; ++axis) {
      // Only the pack hook can ask the other processes.
      if (part->shape[axis] != type.shape[axis] || device.spans_processes()) {
        type.shape[axis] = TP_UNKNOWN_DIM;
      }
    }
  }
  return type;
}

Expr DivideAmongReplicas(const Scope& s, const Expr& cotangent,
                         uint32_t varies) {
  if (!cotangent.present()) return cotangent;
  Device& device = *cotangent.device();
  const double even = EvenShare(device, varies);
  if (even == 1) return cotangent;
  const Expr share =
      even != 0 ? even : Shares(s, device, varies, cotangent.dtype(), 1);
  return s.Run<"multiply">({cotangent, share}, {}, &device);
}

Expr SumOverReplicas(const Scope& s, Expr cotangent, uint32_t varies) {
  const uint32_t replicated = LevelBits(*s.device) & ~varies;
  if (replicated != 0 && varies == 0) return s.Run<"all_reduce">({cotangent});
  for (int64_t level = 0; replicated >> level != 0; ++level) {
    if ((replicated >> level & 1) == 0) continue;
    cotangent = s.Run<"all_reduce">({cotangent}, {"sum", level});
  }
  return cotangent;
}

}  // namespace tensorplug
