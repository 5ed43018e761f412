// The readers of Paddle's programs and weights.
#include <filesystem>
#include <fstream>
#include <set>

#include "absl/strings/str_split.h"
#include "plugins/importers/paddle/text_program.h"
#include "tandem/importer.h"
#include "tandem/plugin.h"
#include "testing/hostile/readers.h"

namespace tandem::hostile {
namespace {

using importers::paddle_import::ProgramJson;

// A new file is much sooner written than one that is truncated, which some file systems flush to the disk.
void Overwrite(const std::string& path, const std::string& bytes) {
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

std::function<void()> ImportOnTwoRanks(const std::string& path, bool is_training) {
  const Module module;
  module.set("rank", 0);
  module.set("world_size", 2);
  Import(path, {{"default_dims", Shape{2}}, {"training", is_training}}, module);
  return [module] {
    module.Verify();
    RoundTrips(module)();
  };
}

// An op that works in place has the lowering of the one that does not, so a sample of either will do.
void RequireEveryOp(const std::vector<std::string>& samples) {
  std::set<std::string> words;
  for (const std::string& sample : samples)
    words.merge(std::set<std::string>(absl::StrSplit(sample, absl::ByAnyChar(" \n"))));
  words.insert({"builtin.combine", "builtin.parameter"});
  GetEntry<TdmImporter>(TDM_INTERFACE_IMPORTER, "json");
  for (const EntryInfo& entry : ListEntries()) {
    if (entry.interface != "paddle_op") continue;
    const std::string op = entry.name.substr(0, entry.name.find_last_not_of('_') + 1);
    Require(words.contains(op) || words.contains(op + "_"), "paddle_samples.txt has no sample of ", op);
  }
}

}  // namespace

// An input is a program's short text, whose damage reaches the ops, or else the JSON itself.
Reader PaddleProgramReader(const std::string& folder) {
  std::vector<std::string> samples = Paragraphs("paddle_samples.txt");
  const std::vector<std::string> lines = absl::StrSplit(samples.back(), '\n', absl::SkipEmpty());
  samples.pop_back();
  // The few programs of many ops are damaged about a sixth of the time.
  for (const std::vector<std::string> longer = samples; samples.size() < lines.size() / 5;) {
    samples.insert(samples.end(), longer.begin(), longer.end());
  }
  samples.insert(samples.end(), lines.begin(), lines.end());
  RequireEveryOp(samples);
  const auto is_json = [](const std::string& input) { return input.starts_with("{\"base_code\""); };
  const auto mutate = [is_json, damage_text = TextMutator(samples),
                       damage_json = TextMutator({ProgramJson(samples[0]), ProgramJson(samples[1])})](
                          const std::string& input, Random& random) {
    if (is_json(input)) return damage_json(input, random);
    return random.OneIn(8) ? damage_json(ProgramJson(input), random) : damage_text(input, random);
  };
  const auto read = [is_json, folder](const std::string& path) {
    const std::string input = Content(path);
    const std::pair<std::string, std::string> texts = absl::StrSplit(input, "\nstartup\n");
    Overwrite(folder + "/program.json", is_json(input) ? input : ProgramJson(texts.first));
    Overwrite(folder + "/program.startup.json", ProgramJson(texts.second));
    return ImportOnTwoRanks(folder + "/program.json", input.size() % 4 == 0);
  };
  return {samples, mutate, read};
}

Reader PaddleWeightReader(const std::string& folder) {
  Overwrite(folder + "/weights.json", ProgramJson(R"(
    a = parameter name="a" : f32[2,3]
    b = parameter name="b" : bool[3]
    c = parameter name="c" : i64[]
    masked_fill a b c : f32[2,3])"));
  const std::string sample = importers::paddle_import::WeightBytes({Tensor::Of<float>({2, 3}, {1, 2, 3, 4, 5, 6}),
                                                                    Tensor::FromValues({DType::kBool, {3}}, {1, 0, 1}),
                                                                    Tensor::Of<int64_t>({}, {7})});
  const auto read = [folder](const std::string& path) {
    Overwrite(folder + "/weights.pdiparams", Content(path));
    return ImportOnTwoRanks(folder + "/weights.json", /*is_training=*/false);
  };
  return {{sample}, MutateBytes, read};
}

}  // namespace tandem::hostile
