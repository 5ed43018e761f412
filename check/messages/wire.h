// The checker's messages in protobuf's wire format. Only wire.cc includes protobuf, whose headers are slow to compile.
#ifndef CHECK_MESSAGES_WIRE_H_
#define CHECK_MESSAGES_WIRE_H_

#include <string>
#include <string_view>

#include "tandem/check_attrs.h"

namespace tandem::harness {

// Throws if `fields` has an entry that the message lacks, or one of the wrong kind.
std::string SerializeFields(const char* message_name, const Attrs& fields);
Attrs ParseFields(const char* message_name, std::string_view bytes);

template <class Message>
std::string Serialize(const Message& message) {
  return SerializeFields(Message::kMessageName, internal::MessageToAttr(message).AsDict());
}

template <class Message>
Message Parse(std::string_view bytes) {
  return internal::MessageFromAttr<Message>(ParseFields(Message::kMessageName, bytes));
}

// Any attribute can go through these two.
std::string SerializeAttr(const Attr& value);
Attr ParseAttr(std::string_view bytes);

}  // namespace tandem::harness

#endif  // CHECK_MESSAGES_WIRE_H_
