// A page of the manual, read as far as checking it needs. docs/editing-the-manual.md has the conventions.
#ifndef TESTING_DOCS_PAGE_H_
#define TESTING_DOCS_PAGE_H_

#include <map>
#include <set>
#include <string>
#include <vector>

namespace tandem::docs {

using Lines = std::vector<std::string>;

// "" if there is no such file.
std::string ReadText(const std::string& path);
Lines SplitLines(const std::string& text);

// A fenced block.
struct Block {
  // "PATH:LINE".
  std::string place;
  std::string language;
  std::string text;
  // From the comments "<!-- NAME: VALUE -->" right above it.
  std::map<std::string, std::string> marks;
  // For a command: the text block right below it, which is no block of its own.
  std::string shown_output;
};

struct Page {
  std::string path;
  std::string text;
  std::vector<Block> blocks;
  // As GitHub derives them from the headings.
  std::set<std::string> anchors;
  // The targets in this repository, as "PATH" or "PATH#ANCHOR" from its root.
  std::vector<std::string> links;
  // Where it breaks the conventions, so that something on it would go unchecked.
  std::vector<std::string> faults;
};

Page ParsePage(const std::string& path, const std::string& text);

// README.md, and then docs/ by path, from the current folder.
std::vector<Page> ReadManual();

}  // namespace tandem::docs

#endif  // TESTING_DOCS_PAGE_H_
