#include "plugins/parallel/composite/collectives/spreading.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "plugins/parallel/composite/collectives/ops.h"

namespace tp::parallel {
namespace {

bool IsWorthSpreading(const CollectiveCall& collective) {
  // Spreading runs several ops for each pair of members. That pays only if each
  // member's piece has at least this many elements.
  constexpr int64_t kLargePiece = 1 << 15;
  if (collective.network != nullptr ||
      tp_num_elements(collective.part(0).get()) <
          kLargePiece * std::ssize(collective.group.paths)) {
    return false;
  }
  return std::ranges::any_of(collective.group.leaves, [&](size_t leaf) {
    return collective.mesh.leaf(leaf).device != collective.component(0).device;
  });
}

// Calls `reduce` with a scope that forbids fallbacks. Returns false if it
// needed one.
bool WithoutFallback(const Scope& scope,
                     const std::function<void(const Scope&)>& reduce) {
  const TpContext context = {.struct_size = sizeof context,
                             .parent = scope.context,
                             .threads = scope.context->threads,
                             .fallback = TP_FALLBACK_FORBID};
  try {
    reduce({&context, scope.progress});
    return true;
  } catch (const Error& error) {
    if (error.code() != TP_FAILED_PRECONDITION) throw;
    return false;
  }
}

// Returns, by leaf, each member's piece of the reduction of the flat parts.
std::vector<Tensor> ReduceFlatPieces(const CollectiveCall& collective,
                                     const Scope& scope,
                                     std::string_view reduction) {
  const Op& reshape = Ops::Get().reshape;
  const int64_t elements = tp_num_elements(collective.part(0).get());
  std::vector<Tensor> flat(collective.results.size());
  for (size_t member = 0; member < collective.size(); ++member) {
    flat[collective.leaf(member)] = scope.On(collective.component(member), [&] {
      return reshape({collective.part(member)}, {Shape{elements}}, {},
                     scope.context);
    });
  }
  std::vector<Tensor> totals(flat.size());
  const CollectiveCall of_flat = {scope,           collective.components,
                                  collective.mesh, collective.group,
                                  collective.call, {&flat, 1},
                                  totals};
  of_flat.ReducePieces(reduction, 0, [&](size_t /*from*/, size_t to) {
    return collective.group.Share(to, elements);
  });
  return totals;
}

// The first member whose memory `member` can use.
size_t FirstWithSameMemory(const CollectiveCall& collective, size_t member) {
  const TpDevice* own = collective.component(member).device;
  for (size_t first = 0;; ++first) {
    const TpDevice* other = collective.component(first).device;
    if (other == own || (other->flags & own->flags & TP_DEVICE_HOST) != 0) {
      return first;
    }
  }
}

// Sets every result to the joined `totals`, in the shape of the parts. Members
// with the same memory share one result.
void JoinOnEveryMember(const CollectiveCall& collective, const Scope& scope,
                       std::span<const Tensor> totals) {
  const Ops& ops = Ops::Get();
  const size_t count = collective.size();
  std::vector<size_t> joiners;
  for (size_t member = 0; member < count; ++member) {
    if (FirstWithSameMemory(collective, member) == member) {
      joiners.push_back(member);
    }
  }
  const int64_t work = tp_num_elements(collective.part(0).get());
  collective.components.ForEach(
      scope, joiners.size(), work, [&](size_t i, const Scope& share) {
        const Component& target = collective.component(joiners[i]);
        std::vector<Tensor> pieces(count);
        for (size_t from = 0; from < count; ++from) {
          pieces[from] = share.On(collective.component(from), [&] {
            return share.Move(totals[collective.leaf(from)], target.device);
          });
        }
        collective.result(joiners[i]) = share.On(target, [&] {
          const Tensor flat = ops.concat(pieces, {0}, {}, share.context);
          return ops.reshape({flat}, {collective.shape(0)}, {}, share.context);
        });
      });
  for (size_t member = 0; member < count; ++member) {
    const size_t joiner = FirstWithSameMemory(collective, member);
    if (joiner != member) collective.result(member) = collective.result(joiner);
  }
}

}  // namespace

bool SpreadAllReduce(const CollectiveCall& collective,
                     std::string_view reduction) {
  if (!IsWorthSpreading(collective)) return false;
  collective.CheckShapes();
  return WithoutFallback(collective.scope, [&](const Scope& strict) {
    JoinOnEveryMember(collective, strict,
                      ReduceFlatPieces(collective, strict, reduction));
  });
}

bool SpreadReduceScatter(const CollectiveCall& collective,
                         std::string_view reduction, int64_t axis,
                         const CollectiveCall::Lengths& lengths) {
  if (!IsWorthSpreading(collective)) return false;
  return WithoutFallback(collective.scope, [&](const Scope& strict) {
    const CollectiveCall strictly = {strict,
                                     collective.components,
                                     collective.mesh,
                                     collective.group,
                                     collective.call,
                                     collective.inputs,
                                     collective.results};
    strictly.ReducePieces(reduction, axis, lengths);
  });
}

}  // namespace tp::parallel
