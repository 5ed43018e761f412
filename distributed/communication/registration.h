// The parts of the plugin.
#ifndef DISTRIBUTED_COMMUNICATION_REGISTRATION_H_
#define DISTRIBUTED_COMMUNICATION_REGISTRATION_H_

#include "tandem/op_definition.h"

namespace tandem::communication {

void AddGradients(Registrar& registrar);
void AddMessageGradients(Registrar& registrar);

}  // namespace tandem::communication

#endif  // DISTRIBUTED_COMMUNICATION_REGISTRATION_H_
