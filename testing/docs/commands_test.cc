// Runs the manual's commands and IR, and holds its references to what Tandem itself says.
#include <algorithm>

#include "testing/cli/shell.h"
#include "testing/docs/page.h"
#include "testing/docs/quotation.h"

namespace tandem::docs {
namespace {

using cli::Exits;

class PageTest : public cli::ShellTest, public ::testing::WithParamInterface<std::string> {
 protected:
  void RunCommands(const Block& block) const {
    Write("block.sh", block.text);
    const cli::Outcome outcome = Shell("SEED=1 bash -e -o pipefail block.sh");
    EXPECT_THAT(outcome, Exits(block.marks.contains("exit") ? std::stoi(block.marks.at("exit")) : 0));
    if (const auto line = MissingFromOutput(block.shown_output, outcome.output)) {
      ADD_FAILURE() << "the output does not go on with: " << *line << "\n" << outcome.output;
    }
  }

  void ReadModule(const Block& block) const {
    const std::string file = block.marks.contains("file") ? block.marks.at("file") : "block.tdm";
    Write(file, block.text);
    EXPECT_THAT(Shell("tandem opt " + file), Exits(0));
  }
};

TEST_P(PageTest, DoesWhatItShows) {
  // As much of a built checkout as the commands use.
  ASSERT_THAT(Shell("mkdir tools; ln -s $ROOT/testing/docs/built_bazel.sh tools/bazel; ln -s $ROOT bazel-bin\n"
                    "ln -s $ROOT/README.md $ROOT/examples ."),
              Exits(0));
  for (const Block& block : ParsePage(GetParam(), ReadText(GetParam())).blocks) {
    SCOPED_TRACE(block.place);
    if (block.marks.contains("not run")) continue;
    if (block.language == "sh") RunCommands(block);
    if (block.language == "tdm") ReadModule(block);
  }
}

std::vector<std::string> PagePaths() {
  std::vector<std::string> paths;
  for (const Page& page : ReadManual()) paths.push_back(page.path);
  return paths;
}

INSTANTIATE_TEST_SUITE_P(Manual, PageTest, ::testing::ValuesIn(PagePaths()), [](const auto& info) {
  std::string name = info.param;
  std::ranges::replace_if(name, [](char c) { return std::isalnum(c) == 0; }, '_');
  return name;
});

using ReferenceTest = cli::ShellTest;

TEST_F(ReferenceTest, IsWhatTheRegistrySays) {
  EXPECT_THAT(Shell("here=$PWD; cd $ROOT; BUILD_WORKSPACE_DIRECTORY=$here testing/docs/refresh &&\n"
                    "diff -ru docs/reference $here/docs/reference"),
              Exits(0))
      << "To mend it, run: tools/bazel run //testing/docs:refresh";
}

TEST_F(ReferenceTest, TheCommandLinePageHasEveryFlagAndNoOther) {
  EXPECT_THAT(Shell(R"(
      set -e -o pipefail
      flags() { grep -oE -- '(^|[ `])--[a-z][-a-z]*' | tr -d ' `' | sort -u; }
      tandem --help >help
      for command in $(sed -n '/^SUBCOMMANDS/,$s/^  \([a-z][-a-z]*\) .*/\1/p' help); do tandem $command --help; done >>help
      diff <(flags <help) <(flags <$ROOT/docs/command-line.md))"),
              Exits(0));
}

}  // namespace
}  // namespace tandem::docs
