// Splits the text form into tokens.
#ifndef CORE_FORMAT_LEXER_H_
#define CORE_FORMAT_LEXER_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace tandem::core {

// Whether a name can stand without quotes: as a word of its own, or after % or @, where it may start with a digit.
bool IsPlainWord(std::string_view name);
bool IsPlainName(std::string_view name);

struct Token {
  enum Kind : uint8_t { kEnd, kWord, kNumber, kString, kValueName, kMeshName, kPunctuation };
  Kind kind = kEnd;
  // Without quotes, escapes or sigil.
  std::string text;
  size_t offset = 0;
};

// Errors are thrown without a place; `error_offset` has it.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  // Reads the first token. Separate from the constructor so that the place of its error can be asked for.
  void Start() { Advance(); }
  const Token& peek() const { return token_; }
  Token Take();
  // Takes the next token if it is this word or punctuation.
  bool TakeIf(std::string_view text);
  bool Sees(std::string_view text) const;
  void Expect(std::string_view text);
  // `what` describes the token in the error.
  std::string Expect(Token::Kind kind, std::string_view what);
  [[noreturn]] void Unexpected(std::string_view wanted);

  // The last token that was taken or refused, unless Blame has moved it since.
  size_t error_offset() const { return error_offset_; }
  void Blame(size_t offset) { error_offset_ = offset; }
  struct Place {
    size_t offset = 0;
    int64_t line = 1;
    // In characters.
    int64_t column = 1;
  };
  // Quick when the offsets that are asked about only grow.
  Place Locate(size_t offset);

 private:
  char At(size_t offset) const { return offset < text_.size() ? text_[offset] : '\0'; }
  void SkipBlanks();
  void Advance();
  std::string ReadWord();
  std::string ReadNumber();
  std::string ReadQuoted();
  [[noreturn]] void FailHere(std::string_view message);

  std::string_view text_;
  size_t position_ = 0;
  size_t error_offset_ = 0;
  Token token_;
  Place located_;
};

}  // namespace tandem::core

#endif  // CORE_FORMAT_LEXER_H_
