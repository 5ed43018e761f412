// The readers that are fuzzed: for each, sound inputs, a way to damage them, and what must hold of the result.
#ifndef TESTING_HOSTILE_READERS_H_
#define TESTING_HOSTILE_READERS_H_

#include <functional>
#include <string>
#include <vector>

#include "tandem/ir.h"
#include "testing/hostile/mutation.h"

namespace tandem::hostile {

struct Reader {
  std::vector<std::string> samples;
  Mutator mutate;
  // Reads a file. A refusal is a tandem::Error. Otherwise it gives a check of what was read, which throws at a fault.
  std::function<std::function<void()>(const std::string& path)> read;
};

// Each is also the ending of its files' names.
inline constexpr const char* kReaderNames[] = {"tdm",  "tdmb",   "npz",       "safetensors",
                                               "onnx", "paddle", "pdiparams", "options"};

// `folder` is for scratch files.
Reader MakeReader(const std::string& name, const std::string& folder);

// The rest is for the files that define readers.

Reader PaddleProgramReader(const std::string& folder);
Reader PaddleWeightReader(const std::string& folder);

std::string Content(const std::string& path);
// The parts of a file of samples, which blank lines divide. The first is a comment, and is left out.
std::vector<std::string> Paragraphs(const std::string& name);
// Gives the check that the module's text and binary forms lose nothing.
std::function<void()> RoundTrips(const Module& module);

}  // namespace tandem::hostile

#endif  // TESTING_HOSTILE_READERS_H_
