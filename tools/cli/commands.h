// Each command returns its exit status, and throws Error for bad input.
#ifndef TOOLS_CLI_COMMANDS_H_
#define TOOLS_CLI_COMMANDS_H_

#include "check/api/check.h"
#include "tools/cli/arguments.h"

namespace tandem::cli {

// These start workers.
int RunCommand(const Arguments& arguments, const harness::Context& context);
// It serves `check`, `fuzz` and `replay`.
int VerdictCommand(const Arguments& arguments, const harness::Context& context);

int OptCommand(const Arguments& arguments);
int PluginsCommand(const Arguments& arguments);
int NewPassCommand(const Arguments& arguments);

void Print(std::string_view text);
// Does nothing without --json.
void WriteJson(const Arguments& arguments, const Attrs& results);

}  // namespace tandem::cli

#endif  // TOOLS_CLI_COMMANDS_H_
