// The command line, parsed. docs/command-line.md describes it.
#ifndef TOOLS_CLI_ARGUMENTS_H_
#define TOOLS_CLI_ARGUMENTS_H_

#include <optional>
#include <string>
#include <variant>

#include "testing/harness/options.h"

namespace tandem::cli {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFault = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitUntested = 3;

struct Arguments {
  // As it was called.
  std::string program;
  std::string command;
  harness::CheckOptions options;
  // Whether the seed comes from --seed, which beats the environment.
  bool seed_is_forced = false;
  std::string json;

  // For `check`: the verdict that counts as success. For `opt`: the file of the program that does.
  std::string expect;

  // For `fuzz`; 0 is no limit.
  int64_t cases = 0;
  double seconds = 0;

  // For `replay` and `new-pass`.
  std::string folder;
  bool names_device = false;
  std::string git_url;

  // For `opt`.
  std::optional<int> rank;
  std::string stage;
  std::string output;
};

// An exit status if there is nothing more to do, after help or a usage error has been printed.
std::variant<Arguments, int> ParseArguments(int argc, char** argv);

}  // namespace tandem::cli

#endif  // TOOLS_CLI_ARGUMENTS_H_
