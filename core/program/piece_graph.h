// Reading a TpProgram back, which a plugin may have built or changed.

#ifndef TENSORPLUG_CORE_PROGRAM_PIECE_GRAPH_H_
#define TENSORPLUG_CORE_PROGRAM_PIECE_GRAPH_H_

#include <vector>

#include "core/program/graph.h"

namespace tensorplug {

// Its arguments are the first values, and the constants are among them.
struct PieceGraph : Graph {
  std::vector<bool> constant;  // By argument.
};

// Copies the piece for `device`, or says which rule of program.h it breaks. The
// ops' own rules are applied when the graph is replayed.
StatusOr<PieceGraph> ReadPiece(const TpProgram& given, Device& device);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_PROGRAM_PIECE_GRAPH_H_
