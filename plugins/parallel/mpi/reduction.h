#ifndef TENSORPLUG_PLUGINS_PARALLEL_MPI_REDUCTION_H_
#define TENSORPLUG_PLUGINS_PARALLEL_MPI_REDUCTION_H_

#include <mpi.h>

#include <string_view>

#include "tensorplug/types.h"

namespace tp::parallel {

// The MPI datatype and operation for a sum, prod, min or max of any dtype but
// float16 and bfloat16.
class Reduction {
 public:
  Reduction(std::string_view name, DLDataType dtype);
  Reduction(const Reduction&) = delete;
  Reduction& operator=(const Reduction&) = delete;
  ~Reduction();

  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Op op = MPI_OP_NULL;

 private:
  template <typename T>
  bool Choose(std::string_view name, DLDataType dtype, MPI_Datatype candidate);

  bool own_op_ = false;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_MPI_REDUCTION_H_
