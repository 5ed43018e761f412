// The parts of the plugin.
#ifndef DISTRIBUTED_COMMUNICATION_REGISTRATION_H_
#define DISTRIBUTED_COMMUNICATION_REGISTRATION_H_

#include "tandem/op_definition.h"

namespace tandem::communication {

void AddKernels(Registrar& registrar);
void AddGradients(Registrar& registrar);

// The ShapeResolver of a dynamic recv.
Types ReceiveShape(Op op, const std::vector<Tensor>& operands, const TdmConnection* connection);

}  // namespace tandem::communication

#endif  // DISTRIBUTED_COMMUNICATION_REGISTRATION_H_
