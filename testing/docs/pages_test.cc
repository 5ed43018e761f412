// What can be checked of the manual without running Tandem, and that the checks can fail.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>

#include "testing/docs/page.h"
#include "testing/docs/quotation.h"

namespace tandem::docs {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(Manual, EveryBlockIsCheckedOrSaysWhyNot) {
  for (const Page& page : ReadManual()) {
    for (const std::string& fault : page.faults) ADD_FAILURE() << fault;
  }
}

TEST(Manual, SnippetsAreExcerptsOfBuiltFiles) {
  int count = 0;
  for (const Page& page : ReadManual()) {
    for (const Block& block : page.blocks) {
      if (!block.marks.contains("from")) continue;
      ++count;
      const std::string& path = block.marks.at("from");
      if (!std::filesystem::exists(path)) {
        ADD_FAILURE() << block.place << ": " << path << " is not in the data of //testing/docs:pages_test";
      } else if (const auto line = MissingFromFile(block.text, ReadText(path))) {
        ADD_FAILURE() << block.place << ": " << path << " does not go on with: " << *line;
      }
    }
  }
  EXPECT_GT(count, 0);
}

TEST(Manual, LinksLeadSomewhere) {
  const std::vector<Page> pages = ReadManual();
  std::set<std::string> anchors;
  for (const Page& page : pages) {
    for (const std::string& anchor : page.anchors) anchors.insert(page.path + "#" + anchor);
  }
  for (const Page& page : pages) {
    for (const std::string& link : page.links) {
      if (anchors.contains(link) || std::filesystem::exists(link)) continue;
      ADD_FAILURE() << page.path << " links to " << link << ", which is no heading, and no file in the test's data";
    }
  }
}

TEST(Manual, TheReadmeListsEveryPage) {
  const std::vector<Page> pages = ReadManual();
  ASSERT_GT(pages.size(), 1U);
  for (size_t i = 1; i < pages.size(); ++i) EXPECT_THAT(pages[0].links, Contains(pages[i].path));
}

TEST(ParsePage, FindsBlocksAnchorsAndLinks) {
  const Page page = ParsePage("docs/a.md",
                              "## The `--static` check\n[b](b.md#c), [up](../README.md), [here](#x), `f[0](y)`\n\n"
                              "<!-- exit: 1 -->\n```sh\n# no heading\nfalse\n```\n```text\nout\n```\n");
  EXPECT_THAT(page.faults, IsEmpty());
  EXPECT_THAT(page.anchors, ElementsAre("the---static-check"));
  EXPECT_THAT(page.links, ElementsAre("docs/b.md#c", "README.md", "docs/a.md#x"));
  ASSERT_EQ(page.blocks.size(), 1U);
  EXPECT_EQ(page.blocks[0].place, "docs/a.md:5");
  EXPECT_EQ(page.blocks[0].marks.at("exit"), "1");
  EXPECT_EQ(page.blocks[0].shown_output, "out\n");
}

TEST(ParsePage, FindsWhatWouldGoUnchecked) {
  for (const auto& [text, fault] :
       std::map<std::string, std::string>{{"```\nx\n```", "needs a language"},
                                          {"```cpp\nx\n```", "nothing checks"},
                                          {"```sh\nx\n```\nProse.\n```text\ny\n```", "nothing checks"},
                                          {"Prose.\n\n    tandem run gpt", "fence"},
                                          {"```sh\nx", "does not end"},
                                          {"<!-- not run -->\n```sh\nx\n```", "empty"},
                                          {"<!-- exits: 1 -->\n```sh\nx\n```", "unknown"},
                                          {"<!-- exit: 1 -->\nProse.\n```sh\nx\n```", "right above"}}) {
    EXPECT_THAT(ParsePage("a.md", text).faults, ElementsAre(HasSubstr(fault))) << text;
  }
}

TEST(Quotation, AnExcerptSkipsOnlyWhereItSaysSo) {
  const std::string file = "a\nx\n  a\n\n  b\nc\nd\n";
  EXPECT_EQ(MissingFromFile("a\nb\n// ...\nd\n", file), std::nullopt);
  EXPECT_EQ(MissingFromFile("a\nb\nd\n", file), "d");
  EXPECT_EQ(MissingFromFile("c\n# ...\nb\n", file), "b");
}

TEST(Quotation, OutputMayDifferInNumbersAndBlanksAlone) {
  const std::string output = "same: -1.5e-3 at [0,7] on rank 1.\n  note\n  off   f32 /tmp/x/y\n";
  EXPECT_EQ(MissingFromOutput("same: 2 at [1,2] on rank 0.\n...\noff f32 /tmp/.../y\n", output), std::nullopt);
  EXPECT_EQ(MissingFromOutput("different: ...\n", output), "different: ...");
  EXPECT_EQ(MissingFromOutput("off f64 ...\n", output), "off f64 ...");
  EXPECT_EQ(MissingFromOutput("off ...\nnote\n", output), "note");
  EXPECT_EQ(MissingFromOutput("same:\n", output), "same:");
}

}  // namespace
}  // namespace tandem::docs
