// From our programs to StableHLO text.

#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tensorplug/handles.hpp"

namespace tp::tpu {

// What the text is written for.
struct Target {
  Target(std::string platform, const char* precision);
  bool is_tpu() const { return platform == "tpu"; }

  std::string platform;
  const char* precision;  // Of matrix products, as StableHLO names it.
  bool has_cudnn;
  std::vector<DLDataType> dtypes;
};

// A condition on an op's inputs that is checked as the program runs, such as
// that an index is in range.
struct Requirement {
  TpCode code;
  std::string message;  // With {} for the value at fault, if it shows that.
  std::string origin;
};

// The last result of a program that has requirements.
struct Report {
  int64_t broken;  // The first broken requirement, counting from 1; or 0.
  int64_t value;   // The value that broke it.
};

// A program as StableHLO, with what is needed to explain it and its errors.
struct Module {
  // Where in `code` the ops of a node begin.
  struct Note {
    size_t offset;
    std::string origin;
  };

  // The code with its notes as comments.
  std::string Annotated() const;
  // Throws the error of the requirement that was broken, if one was.
  void Check(const Report& report) const;

  // It holds no file name or line, so moving the user's code does not recompile
  // it.
  std::string code;
  std::vector<Note> notes;
  std::vector<Requirement> requirements;
  // The bits of scalars, which the code takes as its last arguments.
  std::vector<std::pair<DLDataType, int64_t>> numbers;
};

// Throws TP_DECLINED, with the reason, unless Lower takes this op.
void CheckLowers(const TpCall& call, const Target& target);

Module Lower(const TpProgram& program, const Target& target);

// One replica's program for the call of the collective hook. Throws TP_DECLINED
// for an op that it does not know.
std::string LowerCollective(const TpCall& call);

}  // namespace tp::tpu
