// A program for one device: what its compile hook reads, and what it gave back.

#ifndef TENSORPLUG_CORE_DISPATCH_PIECE_H_
#define TENSORPLUG_CORE_DISPATCH_PIECE_H_

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "core/base/attrs.h"
#include "core/base/context.h"
#include "core/ops/op.h"

namespace tensorplug {

// OK if the call's device compiles it; otherwise declines with the reason. The
// call is bound, and its inputs need not be converted.
Status Supports(const Call& call);

class Piece {
 public:
  // `device` outlives the piece, as do constants, literals and origins.
  explicit Piece(Device& device) : device_(device) {}
  Piece(const Piece&) = delete;
  Piece& operator=(const Piece&) = delete;
  ~Piece();

  // These return the value's index. All arguments come first.
  int32_t AddArgument(DLDataType dtype, Ints shape, const Tensor* constant);
  int32_t AddValue(DLDataType dtype, Ints shape, const void* literal = nullptr);
  void AddNode(const Op& op, std::vector<int32_t> inputs, Attrs attrs,
               int32_t result, const char* origin);
  void AddResult(int32_t value, uint32_t varies, int32_t replaces);

  // Declines if the device does.
  Status Compile(const Context& context);

  // Leaves in `args` what the device was given, which for one that had to be
  // copied is null. The others of those that are replaced may be overwritten.
  Status Run(const Context& context, std::span<const TpTensor*> args,
             std::span<TensorRef> results) const;
  StatusOr<std::string> Text(const Context& context) const;

 private:
  struct Value {
    TpValue exposed;
    Dims shape;
    bool replaced = false;
  };
  struct Node {
    TpNode exposed;
    std::vector<int32_t> inputs;
    Attrs attrs;
  };
  // A payload, and the index of an argument or else a slot that has it.
  using Holders = absl::InlinedVector<std::pair<uintptr_t, size_t>, 16>;

  // Makes slots share the payloads that they have in common with an argument
  // or each other. False if one had no right to. `holders` has room for all of
  // them, since a payload with two owners would be deallocated twice.
  bool SettlePayloads(Args args, std::span<TpTensor* const> slots,
                      Holders& holders) const;

  Device& device_;
  std::deque<Value> values_;
  std::deque<Node> nodes_;
  std::vector<const TpValue*> value_pointers_;
  std::vector<const TpNode*> node_pointers_;
  std::vector<int32_t> results_;
  std::vector<uint32_t> varies_;
  std::vector<int32_t> replaces_;
  TpProgram program_ = {.struct_size = sizeof(TpProgram)};
  TpExecutable executable_ = {.struct_size = sizeof(TpExecutable)};
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DISPATCH_PIECE_H_
