// Programs of one op that serve many calls, so that eager work seldom compiles.
//
// XLA compiles for fixed shapes. Two things make one executable fit more calls:
//
// - Offsets, such as where a slice starts, are arguments.
// - An axis whose length keeps changing is padded: its buffer is longer than
//   the tensor, by elements that may hold anything. The true length is then an
//   argument too, and the program masks the padding where it would matter.
//
// Padding begins where Growth (client/growth.h) says so, and passes from an
// op's inputs to its result. Whatever cannot take it has it trimmed off first.

#pragma once

#include <bitset>
#include <optional>
#include <span>

#include "plugins/tpu/lowering/builder.h"

namespace tp::tpu {

using AxisSet = std::bitset<TP_MAX_RANK>;

// The length of an axis once it is padded, which is always greater.
int64_t Capacity(int64_t length);
// The shape of the buffer of a tensor with these padded axes.
Shape Padded(Ints shape, const AxisSet& padded);
// Whether the memory that this padding takes is little, or a small share.
bool IsWorthPadding(DLDataType dtype, Ints shape, const AxisSet& padded);

// Whether the program is one op that LowerOneOp takes.
bool IsOneOp(const TpProgram& program);
// Whether that op sets lengths of its own, so that padding may begin with it.
bool BeginsPadding(const TpProgram& program);

struct OneOp {
  Module module;
  AxisSet padded;  // Of the result.
};

// `padded` has an entry for each argument, and `growing` names axes of the
// result that are to be padded. Empty if the op cannot take those arguments,
// which never happens if none is padded.
std::optional<OneOp> LowerOneOp(const TpProgram& program, const Target& target,
                                std::span<const AxisSet> padded,
                                AxisSet growing);

// The program that takes a padded buffer and gives an exact one.
std::string LowerTrim(DLDataType dtype, Ints shape, const AxisSet& padded);

}  // namespace tp::tpu
