// The kernels of the communication ops. They lay the elements out as a communicator wants them, and call it.
#ifndef DISTRIBUTED_COMMUNICATION_KERNELS_H_
#define DISTRIBUTED_COMMUNICATION_KERNELS_H_

#include <cstring>
#include <string>
#include <vector>

#include "tandem/kernel.h"
#include "tandem/op_definition.h"

namespace tandem::communication {

// What the kernels do to a device's memory. This one is the host's.
class Memory {
 public:
  virtual ~Memory() = default;

  // The `stream` for TdmCommunicator::run.
  virtual void* StreamFor(const Launch& /*launch*/) const { return nullptr; }
  virtual void Zero(const Launch& /*launch*/, void* destination, int64_t bytes) const {
    std::memset(destination, 0, bytes);
  }
  // Transposes a matrix whose elements are runs of `run_bytes`.
  virtual void Transpose(const Launch& /*launch*/, const char* from, int64_t rows, int64_t columns, int64_t run_bytes,
                         char* to) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        std::memcpy(to + (column * rows + row) * run_bytes, from + (row * columns + column) * run_bytes, run_bytes);
      }
    }
  }
};

// `memory` lasts as long as the process.
void AddKernels(Registrar& registrar, const std::string& target, const Memory& memory);

// The ShapeResolver of a dynamic recv.
Types ReceiveShape(Op op, const std::vector<Tensor>& operands, const TdmConnection* connection);

}  // namespace tandem::communication

#endif  // DISTRIBUTED_COMMUNICATION_KERNELS_H_
