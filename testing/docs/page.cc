#include "testing/docs/page.h"

#include <filesystem>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace tandem::docs {
namespace {

namespace fs = std::filesystem;

std::string Anchor(std::string_view heading) {
  std::string anchor;
  for (const char c : absl::StripAsciiWhitespace(heading.substr(heading.find_first_not_of('#')))) {
    if (c == ' ') anchor += '-';
    if (absl::ascii_isalnum(c) || c == '-' || c == '_') anchor += absl::ascii_tolower(c);
  }
  return anchor;
}

void AddLinks(const std::string& line, Page& page) {
  bool in_code = false;
  for (size_t i = 0; i < line.size(); ++i) {
    in_code ^= line[i] == '`';
    if (in_code || line.compare(i, 2, "](") != 0) continue;
    const std::string target = line.substr(i + 2, line.find(')', i) - i - 2);
    if (target.starts_with('#')) {
      page.links.push_back(page.path + target);
    } else if (target.find("://") == std::string::npos) {
      page.links.push_back((fs::path(page.path).parent_path() / target).lexically_normal());
    }
  }
}

// "" if the block will be checked, or says why it is not.
std::string FaultOf(const Block& block) {
  const bool runs = block.language == "sh" || block.language == "tdm";
  for (const auto& [name, value] : block.marks) {
    const bool fits = name == "not run" || (name == "from" && !runs) || (name == "exit" && block.language == "sh") ||
                      (name == "file" && block.language == "tdm");
    if (!fits || value.empty()) return absl::StrCat("the mark '", name, "' is unknown, empty or not for such a block");
  }
  if (block.language.empty()) return "the block needs a language, such as sh, text, tdm or cpp";
  if (runs || block.marks.contains("not run") || block.marks.contains("from")) return "";
  return "nothing checks the block; put <!-- from: FILE --> or <!-- not run: REASON --> above it";
}

}  // namespace

Lines SplitLines(const std::string& text) { return absl::StrSplit(absl::StripSuffix(text, "\n"), '\n'); }

Page ParsePage(const std::string& path, const std::string& text) {
  Page page;
  page.path = path;
  page.text = text;
  const Lines lines = SplitLines(text);
  Block block;
  bool after_command = false;
  for (size_t i = 0; i < lines.size(); ++i) {
    std::string_view line = absl::StripAsciiWhitespace(lines[i]);
    if (line.empty()) continue;
    block.place = absl::StrCat(path, ":", i + 1);
    const bool follows_command = std::exchange(after_command, false);

    if (absl::ConsumePrefix(&line, "```")) {
      block.language = line;
      while (++i < lines.size() && absl::StripAsciiWhitespace(lines[i]) != "```") block.text += lines[i] + "\n";
      if (i == lines.size()) page.faults.push_back(block.place + ": the block does not end");
      if (follows_command && block.language == "text") {
        page.blocks.back().shown_output = block.text;
      } else {
        if (const std::string fault = FaultOf(block); !fault.empty()) page.faults.push_back(block.place + ": " + fault);
        after_command = block.language == "sh";
        page.blocks.push_back(block);
      }
      block = {};
    } else if (absl::ConsumePrefix(&line, "<!-- ") && absl::ConsumeSuffix(&line, " -->")) {
      block.marks.insert(std::pair<std::string, std::string>(absl::StrSplit(line, absl::MaxSplits(": ", 1))));
    } else {
      if (!block.marks.empty()) page.faults.push_back(block.place + ": a mark must stand right above its block");
      if (lines[i].starts_with("    ") && i > 0 && lines[i - 1].empty()) {
        page.faults.push_back(block.place + ": fence the block, so that it is checked");
      }
      if (lines[i].starts_with('#')) page.anchors.insert(Anchor(lines[i]));
      AddLinks(lines[i], page);
      block = {};
    }
  }
  return page;
}

std::vector<Page> ReadManual() {
  std::set<std::string> paths = {"README.md"};
  for (const auto& entry : fs::recursive_directory_iterator("docs")) {
    if (entry.path().extension() == ".md") paths.insert(entry.path());
  }
  std::vector<Page> pages;
  pages.reserve(paths.size());
  for (const std::string& path : paths) pages.push_back(ParsePage(path, ReadText(path)));
  return pages;
}

std::string ReadText(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

}  // namespace tandem::docs
