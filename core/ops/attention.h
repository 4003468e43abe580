// Attention and its gradient. attention.cc has the rows and their rules, and
// attention_parts.cc the decompositions and the derivative.
//
// The last three axes of q, k and v are heads, tokens and width. Scores have
// the shape (..., heads, queries, keys).

#pragma once

#include "core/ops/backward.h"

namespace tensorplug {

inline Ints BatchOf(Ints shape) { return shape.first(shape.size() - 2); }
inline int64_t HeadsOf(Ints batch) { return batch.empty() ? 1 : batch.back(); }

// The leading axes of k and v, broadcast together.
StatusOr<Dims> KeyBatch(const Call& call);

// Whether several query heads share each of several key heads.
inline bool IsGrouped(int64_t heads, int64_t key_heads) {
  return heads > 1 && key_heads > 1 && heads != key_heads;
}

// The decompositions of the three ops.
Expr Attention(const Scope& s);
Expr GroupedAttention(const Scope& s);
StatusOr<Tensors> AttentionGradients(const Scope& s);

// The derivative of the first two.
StatusOr<Tensors> AttentionBackward(const Backward& b);

}  // namespace tensorplug
