// A name is any bytes, but JSON, HTML and zip archives hold only UTF-8.
#ifndef IO_UTF8_H_
#define IO_UTF8_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace tandem::io {

// Whether `text` starts with one of U+EF80 to U+EFFF, which are for private use, and here stand for the bytes from
// 0x80.
inline bool StartsWithStandIn(std::string_view text) {
  return text.size() >= 3 && text[0] == '\xEE' && (text[1] & 0xFE) == 0xBE && (text[2] & 0xC0) == 0x80;
}

// The bytes of the first character of `text`, or 0 if that is malformed.
inline size_t CharacterBytes(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (lead < 0xC2 || lead > 0xF4 || size > text.size()) return 0;
  const auto second = static_cast<uint8_t>(text[1]);
  const int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const bool continues = std::ranges::all_of(text.substr(1, size - 1), [](char c) { return (c & 0xC0) == 0x80; });
  return continues && second >= least && second <= most ? size : 0;
}

// Gives each stray byte its stand-in, so that distinct names stay distinct. FromUtf8 undoes it.
inline std::string ToUtf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const size_t size = StartsWithStandIn(bytes) ? 0 : CharacterBytes(bytes);
    text += bytes.substr(0, size);
    if (size == 0) text += {'\xEE', (bytes[0] & 0x40) == 0 ? '\xBE' : '\xBF', static_cast<char>(bytes[0] & 0xBF)};
    bytes.remove_prefix(std::max<size_t>(size, 1));
  }
  return text;
}

inline std::string FromUtf8(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    const bool stands_in = StartsWithStandIn(text);
    bytes += stands_in ? static_cast<char>(text[2] | (text[1] & 1) << 6) : text[0];
    text.remove_prefix(stands_in ? 3 : 1);
  }
  return bytes;
}

}  // namespace tandem::io

#endif  // IO_UTF8_H_
