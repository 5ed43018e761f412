// What the ops of older files meant. This is the one place where the core names ops that plugins define.
#include "core/format/format.h"

namespace tandem::core {
namespace {

// In version 1, no gradient passed from one rank to another in a message.
void KeepGradientsOutOfMessages(Program& program) {
  bool has_marked = false;
  bool is_differentiated = false;
  for (Op* op = program.first(); op != nullptr; op = op->next()) {
    is_differentiated |= has_marked && op->name() == "gradient";
    const bool is_message = op->name() == "send" || op->name() == "recv" || op->name() == "exchange";
    if (!is_message || op->attrs().has("differentiable")) continue;
    op->attrs().set("differentiable", false);
    has_marked = true;
  }
  if (!is_differentiated) return;
  TANDEM_LOG(TDM_LOG_WARNING, "no gradient passes through the messages of a version 1 file; for that, start it with ",
             "'tandem 2', or else give each message differentiable = false");
}

}  // namespace

void Migrate(Module& module, int64_t version) {
  if (version > 1) return;
  for (const int which : {TDM_STARTUP, TDM_MAIN}) KeepGradientsOutOfMessages(module.program(which));
}

}  // namespace tandem::core
