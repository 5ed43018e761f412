// The schedules gpipe, 1f1b, interleaved and zero_bubble. docs/sharding.md compares them.
#ifndef DISTRIBUTED_SCHEDULES_STANDARD_SCHEDULES_H_
#define DISTRIBUTED_SCHEDULES_STANDARD_SCHEDULES_H_

#include "tandem/plugin.h"

namespace tandem {

void AddStandardSchedules(Registrar& registrar);

}  // namespace tandem

#endif  // DISTRIBUTED_SCHEDULES_STANDARD_SCHEDULES_H_
