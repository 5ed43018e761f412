// The command line, parsed. docs/command-line.md describes it.
#ifndef TOOLS_CLI_ARGUMENTS_H_
#define TOOLS_CLI_ARGUMENTS_H_

#include <optional>
#include <string>
#include <variant>

#include "tandem/check.h"

namespace tandem::cli {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFault = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitUntested = 3;

struct Arguments {
  // The name by which this program was called.
  std::string program;
  std::string command;
  harness::Request options;
  // Whether the seed comes from --seed, which beats the environment.
  bool seed_is_forced = false;
  std::string json;

  // For `check`: the verdict that counts as success. For `opt`: the file of the program that does.
  std::string expect;

  // For `replay` and `new-pass`.
  std::string folder;
  std::string git_url;

  // For `opt`.
  std::optional<int> rank;
  std::string stage;
  std::string output;
  bool explains = false;
};

// An exit status if there is nothing more to do, after help or a usage error has been printed.
std::variant<Arguments, int> ParseArguments(int argc, char** argv);

}  // namespace tandem::cli

#endif  // TOOLS_CLI_ARGUMENTS_H_
