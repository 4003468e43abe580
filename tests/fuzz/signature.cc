// Fuzzes op_register, and runs the ops that it takes for as long as the table
// has room.

#include <string>

#include "tests/fuzz/arguments.h"

namespace tp::fuzz {
namespace {

constexpr const char* kTypes[] = {
    "",        "",      ": int",  ": ints", ": float",   ": number",
    ": dtype", ": str", ": bool", ": mask", ": indices", ": operands"};
constexpr const char* kLiterals[] = {"None",    "True",   "1e400", "-0.5",
                                     "float32", "'a\\''", "[]",    "[2, 3]",
                                     "[3]",     "\"\""};

std::string Literal(Choices& in) {
  if (!in.OneIn(3)) return in.From(kLiterals);
  const std::string number = std::to_string(in.Int());
  return in.OneIn(2) ? number : "[" + number + "]";
}

Choices* current;

TpError* Infer(const TpCall*, DLDataType* dtype, int32_t* rank,
               int64_t* shape) {
  *dtype = Arguments(*current).Dtype();
  *rank = static_cast<int32_t>(current->Below(4));
  for (int32_t i = 0; i < *rank; ++i) shape[i] = current->Int() & INT64_MAX;
  return nullptr;
}

}  // namespace

void Fuzz(Choices& in) {
  current = &in;
  static int count = 0;
  std::string signature = "acme.op" + std::to_string(count++) + "(";
  std::string samples;
  for (char name = 'a', end = 'a' + in.Below(6); name < end; ++name) {
    if (name != 'a') signature += in.OneIn(8) ? ", *, " : ", ";
    const std::string type = in.From(kTypes);
    signature += name + type;
    if (in.OneIn(3)) signature += " = " + Literal(in);
    if (in.OneIn(8)) signature += ", /";
    if (in.OneIn(3)) continue;
    samples += type.empty() ? " " : std::string(" ") + name + "=";
    samples += Literal(in) + (in.OneIn(8) ? ";" : "");
  }
  signature += ")";
  in.Garble(signature);
  in.Garble(samples);

  const TpOpRow row = {.struct_size = sizeof row,
                       .signature = signature.c_str(),
                       .samples = in.OneIn(2) ? nullptr : samples.c_str(),
                       .infer = in.OneIn(2) ? Infer : nullptr};
  const TpOp* op = nullptr;
  if (!Worked(api->op_register(&row, &op))) return;
  Require(api->op_find(op->name) == op, "a registered op is found");
  Arguments any(in);
  for (int i = 0; i < 3; ++i) any.Run(*op, any.AnyDevice(), {});
}

}  // namespace tp::fuzz
