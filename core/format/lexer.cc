#include "core/format/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "tandem/error.h"

namespace tandem::core {
namespace {

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.' || !absl::ascii_isascii(c); }

}  // namespace

bool IsPlainName(std::string_view name) {
  return !name.empty() &&
         std::all_of(name.begin(), name.end(), [](char c) { return IsWordCharacter(c) && absl::ascii_isascii(c); });
}

bool IsPlainWord(std::string_view name) {
  return IsPlainName(name) && !absl::ascii_isdigit(name[0]) && name[0] != '.' && name != "_";
}

Lexer::Lexer(std::string_view text) : text_(text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
}

Token Lexer::Take() {
  Token taken = std::move(token_);
  Advance();
  error_offset_ = taken.offset;
  return taken;
}

bool Lexer::Sees(std::string_view text) const {
  return (token_.kind == Token::kWord || token_.kind == Token::kPunctuation) && token_.text == text;
}

bool Lexer::TakeIf(std::string_view text) {
  if (!Sees(text)) return false;
  Take();
  return true;
}

void Lexer::Expect(std::string_view text) {
  if (!TakeIf(text)) Unexpected(Str("'", text, "'"));
}

std::string Lexer::Expect(Token::Kind kind, std::string_view what) {
  if (token_.kind != kind) Unexpected(what);
  return Take().text;
}

void Lexer::Unexpected(std::string_view wanted) {
  constexpr size_t kMostShown = 40;
  error_offset_ = token_.offset;
  if (token_.kind == Token::kEnd) Fail(Code::kInvalidArgument, "expected ", wanted, ", but the file ends");
  Fail(Code::kInvalidArgument, "expected ", wanted, ", but found '",
       text_.substr(token_.offset, std::min(position_ - token_.offset, kMostShown)), "'");
}

Lexer::Place Lexer::Locate(size_t offset) {
  if (offset < located_.offset) located_ = {};
  for (size_t& i = located_.offset; i < offset && i < text_.size(); ++i) {
    if (text_[i] == '\n' || (text_[i] == '\r' && At(i + 1) != '\n')) {
      ++located_.line;
      located_.column = 1;
    } else if ((text_[i] & 0xC0) != 0x80) {
      ++located_.column;
    }
  }
  return located_;
}

void Lexer::FailHere(std::string_view message) {
  error_offset_ = position_;
  Fail(Code::kInvalidArgument, message);
}

void Lexer::SkipBlanks() {
  while (position_ < text_.size()) {
    const char c = text_[position_];
    if (c == '#' || (c == '/' && At(position_ + 1) == '/')) {
      position_ = std::min(text_.find_first_of("\r\n", position_), text_.size());
    } else if (absl::ascii_isspace(c)) {
      ++position_;
    } else if (c == '\xC2' && At(position_ + 1) == '\xA0') {  // A no-break space, as pasted from a web page.
      position_ += 2;
    } else {
      return;
    }
  }
}

void Lexer::Advance() {
  SkipBlanks();
  token_ = {Token::kEnd, "", position_};
  if (position_ == text_.size()) return;
  const char c = text_[position_];
  if (c == '%' || c == '@') {
    ++position_;
    token_.kind = c == '%' ? Token::kValueName : Token::kMeshName;
    token_.text = At(position_) == '"' ? ReadQuoted() : ReadWord();
    if (token_.text.empty()) FailHere(Str("expected a name after '", c, "'"));
  } else if (c == '"') {
    token_.kind = Token::kString;
    token_.text = ReadQuoted();
  } else if (absl::ascii_isdigit(c) || c == '-' || c == '.') {
    token_.kind = Token::kNumber;
    token_.text = ReadNumber();
  } else if (IsWordCharacter(c)) {
    token_.kind = Token::kWord;
    token_.text = ReadWord();
  } else if (absl::ascii_ispunct(c)) {
    token_.kind = Token::kPunctuation;
    token_.text = text_[position_++];
  } else {
    FailHere(Str("unexpected byte ", static_cast<int>(c), "; a .tdm file is UTF-8 text"));
  }
}

std::string Lexer::ReadWord() {
  const size_t start = position_;
  while (IsWordCharacter(At(position_)) && text_.substr(position_, 2) != "\xC2\xA0") ++position_;
  return std::string(text_.substr(start, position_ - start));
}

std::string Lexer::ReadNumber() {
  std::string number(1, text_[position_++]);
  number += ReadWord();
  if (absl::ascii_tolower(number.back()) == 'e' && (At(position_) == '-' || At(position_) == '+')) {
    number += text_[position_++];
    number += ReadWord();
  }
  return number;
}

std::string Lexer::ReadQuoted() {
  const size_t start = position_++;
  std::string text;
  while (At(position_) != '"') {
    if (position_ >= text_.size() || text_[position_] == '\n' || text_[position_] == '\r') {
      position_ = start;
      FailHere("this string has no closing quote on its line");
    }
    char c = text_[position_++];
    if (c == '\\') {
      const char escape = At(position_++);
      const std::string_view digits = text_.substr(std::min(position_, text_.size()), 2);
      uint8_t byte = 0;
      if (escape == 'x' && digits.size() == 2 &&
          std::from_chars(digits.data(), digits.data() + 2, byte, 16).ptr == digits.data() + 2) {
        c = static_cast<char>(byte);
        position_ += 2;
      } else if (escape == 'n' || escape == 't') {
        c = escape == 'n' ? '\n' : '\t';
      } else if (escape == '"' || escape == '\\') {
        c = escape;
      } else {
        position_ -= 2;
        FailHere(R"(unknown escape; use \", \\, \n, \t or \xNN)");
      }
    }
    text += c;
  }
  ++position_;
  return text;
}

}  // namespace tandem::core
