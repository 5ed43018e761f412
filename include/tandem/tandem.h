// The whole SDK, for when a short include list matters more than compile time. A program that embeds Tandem also
// includes tandem/embed.h.
#ifndef TANDEM_TANDEM_H_
#define TANDEM_TANDEM_H_

#include "tandem/communicator.h"
#include "tandem/compile.h"
#include "tandem/device.h"
#include "tandem/distributed.h"
#include "tandem/distributed_implementation.h"
#include "tandem/eager.h"
#include "tandem/executor.h"
#include "tandem/explain.h"
#include "tandem/guards.h"
#include "tandem/importer.h"
#include "tandem/ir.h"
#include "tandem/kernel.h"
#include "tandem/model.h"
#include "tandem/op_definition.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/convolution.h"
#include "tandem/ops/creation.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/indexing.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/random.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/optimizers.h"
#include "tandem/pass.h"
#include "tandem/plugin.h"
#include "tandem/rewrite.h"
#include "tandem/sharding.h"
#include "tandem/sharding_rule.h"
#include "tandem/variables.h"

#endif  // TANDEM_TANDEM_H_
