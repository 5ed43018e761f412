// Measures a serialized protobuf message without parsing it, which would take far more memory than its bytes.
#ifndef CORE_BASE_WIRE_LISTS_H_
#define CORE_BASE_WIRE_LISTS_H_

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <cstdint>
#include <map>

namespace tandem::core {

namespace wire_lists_internal {

using Lengths = std::map<const google::protobuf::FieldDescriptor*, int64_t>;

// Protobuf merges the occurrences of a field that is not repeated, so those add to the same `lengths`.
inline int64_t Longest(google::protobuf::io::CodedInputStream& input, const google::protobuf::Descriptor* message,
                       const google::protobuf::Descriptor* item, Lengths& lengths) {
  using Wire = google::protobuf::internal::WireFormatLite;
  int64_t longest = 0;
  for (uint32_t tag = 0; (tag = input.ReadTag()) != 0;) {
    const google::protobuf::FieldDescriptor* field = message->FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    const google::protobuf::Descriptor* inner = field == nullptr ? nullptr : field->message_type();
    if (inner == nullptr || Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&input, tag)) break;
      continue;
    }
    if (inner == item) longest = std::max(longest, ++lengths[field]);
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size)) break;
    const auto [outer, depth_left] = input.IncrementRecursionDepthAndPushLimit(size);
    Lengths own;
    if (depth_left >= 0) longest = std::max(longest, Longest(input, inner, item, field->is_repeated() ? own : lengths));
    if (!input.DecrementRecursionDepthAndPopLimit(outer) || depth_left < 0) break;
  }
  return longest;
}

}  // namespace wire_lists_internal

// The length of the longest list of `item`s in the `message` that `input` holds, at any depth within the input's
// recursion limit. Damage is left to the parser.
inline int64_t LongestList(google::protobuf::io::CodedInputStream& input, const google::protobuf::Descriptor* message,
                           const google::protobuf::Descriptor* item) {
  wire_lists_internal::Lengths lengths;
  return wire_lists_internal::Longest(input, message, item, lengths);
}

}  // namespace tandem::core

#endif  // CORE_BASE_WIRE_LISTS_H_
