// Removes the ops that nothing needs.
//
//   %x = input "x"            %x = input "x"
//   %a = exp(%x)              %r = all_reduce(%x)
//   %b = neg(%a)        =>
//   %r = all_reduce(%x)
//
// Ops with an effect stay, since other ranks count on this one's communication. So do inputs, which callers feed.
#include "tandem/pass.h"
#include "tandem/rewrite.h"

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar, {.name = "dce", .summary = "Removes the ops that nothing needs."},
                  [](const tandem::PassRun& run) {
                    for (const tandem::Program program : run.module().programs()) tandem::EraseDeadOps(program);
                  });
}
