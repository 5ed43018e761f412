// Each command returns its exit status, and throws Error for bad input.
#ifndef TOOLS_CLI_COMMANDS_H_
#define TOOLS_CLI_COMMANDS_H_

#include "testing/harness/harness.h"
#include "tools/cli/arguments.h"

namespace tandem::cli {

int RunCommand(const Arguments& arguments);
int CheckCommand(const Arguments& arguments);
int FuzzCommand(const Arguments& arguments);
int ReplayCommand(const Arguments& arguments);
int OptCommand(const Arguments& arguments);
int PluginsCommand(const Arguments& arguments);
int NewPassCommand(const Arguments& arguments);

// Starts workers that are this program.
harness::Caller ThisProgram();
int ExitStatus(harness::Verdict verdict);

void Print(std::string_view text);
// Does nothing without --json.
void WriteJson(const Arguments& arguments, const Attrs& results);

}  // namespace tandem::cli

#endif  // TOOLS_CLI_COMMANDS_H_
