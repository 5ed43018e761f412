#include "check/messages/wire.h"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>

#include <memory>

#include "core/base/context.h"
#include "tandem/ir.h"

namespace tandem::harness {
namespace {

namespace proto = google::protobuf;
using Field = proto::FieldDescriptor;

// The pool is the checker's own. A process may hold two copies of the checker, which protobuf's global pool forbids.
std::unique_ptr<proto::Message> NewMessage(const char* name) {
  static const proto::DescriptorPool* const pool = [] {
    constexpr char kDescriptors[] =
#include "check/messages/descriptors.inc"
        ;
    proto::FileDescriptorSet files;
    std::ignore = files.ParseFromArray(kDescriptors, sizeof kDescriptors - 1);
    auto* built = new proto::DescriptorPool(proto::DescriptorPool::generated_pool());
    for (const proto::FileDescriptorProto& file : files.file()) built->BuildFile(file);
    return built;
  }();
  static auto* const factory = new proto::DynamicMessageFactory;
  return std::unique_ptr<proto::Message>(factory->GetPrototype(pool->FindMessageTypeByName(name))->New());
}

bool HoldsAttr(const proto::Message& message) { return message.GetDescriptor()->name() == "Attr"; }

void SetField(proto::Message& message, const std::string& name, const Attr& value);

// Sets a singular field, or adds to a repeated one.
void Put(proto::Message& message, const Field* field, const Attr& value) {
  const proto::Reflection& r = *message.GetReflection();
  const auto put = [&](auto set, auto add, auto item) {
    (r.*(field->is_repeated() ? add : set))(&message, field, item);
  };
  using R = proto::Reflection;
  switch (field->cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return put(&R::SetBool, &R::AddBool, value.AsBool());
    case Field::CPPTYPE_INT32:
      return put(&R::SetInt32, &R::AddInt32, value.As<int>());
    case Field::CPPTYPE_INT64:
      return put(&R::SetInt64, &R::AddInt64, value.AsInt());
    case Field::CPPTYPE_DOUBLE:
      return put(&R::SetDouble, &R::AddDouble, value.AsFloat());
    case Field::CPPTYPE_ENUM:
      Require(field->enum_type()->FindValueByNumber(value.As<int>()) != nullptr, "it cannot be ", value.AsInt());
      return put(&R::SetEnumValue, &R::AddEnumValue, value.As<int>());
    case Field::CPPTYPE_STRING:
      return field->is_repeated() ? r.AddString(&message, field, value.AsString())
                                  : r.SetString(&message, field, value.AsString());
    default:
      proto::Message& inner =
          field->is_repeated() ? *r.AddMessage(&message, field) : *r.MutableMessage(&message, field);
      if (HoldsAttr(inner)) return SetField(inner, "module", SerializeAttr(value));
      for (const auto& [name, item] : value.AsDict()) SetField(inner, name, item);
  }
}

void SetField(proto::Message& message, const std::string& name, const Attr& value) {
  const Field* field = message.GetDescriptor()->FindFieldByName(name);
  if (field == nullptr) {
    const Field* base = message.GetDescriptor()->FindFieldByName("base");
    Require(base != nullptr, "there is no field called '", name, "'");
    return SetField(*message.GetReflection()->MutableMessage(&message, base), name, value);
  }
  if (value.is_none()) return;
  core::InContext([&] { return Str("the field '", name, "'"); },
                  [&] {
                    if (!field->is_repeated()) return Put(message, field, value);
                    for (const Attr& item : value.AsList()) Put(message, field, item);
                  });
}

Attrs FieldsOf(const proto::Message& message);

// The index of a singular field is -1.
Attr Get(const proto::Message& message, const Field* field, int index) {
  const proto::Reflection& r = *message.GetReflection();
  const auto get = [&](auto singular, auto repeated) {
    return index < 0 ? (r.*singular)(message, field) : (r.*repeated)(message, field, index);
  };
  using R = proto::Reflection;
  switch (field->cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return get(&R::GetBool, &R::GetRepeatedBool);
    case Field::CPPTYPE_INT32:
      return get(&R::GetInt32, &R::GetRepeatedInt32);
    case Field::CPPTYPE_INT64:
      return get(&R::GetInt64, &R::GetRepeatedInt64);
    case Field::CPPTYPE_DOUBLE:
      return get(&R::GetDouble, &R::GetRepeatedDouble);
    case Field::CPPTYPE_ENUM:
      return get(&R::GetEnumValue, &R::GetRepeatedEnumValue);
    case Field::CPPTYPE_STRING:
      return get(&R::GetString, &R::GetRepeatedString);
    default:
      const proto::Message& inner =
          index < 0 ? r.GetMessage(message, field) : r.GetRepeatedMessage(message, field, index);
      return HoldsAttr(inner) ? ParseAttr(FieldsOf(inner).get<std::string>("module")) : FieldsOf(inner);
  }
}

Attrs FieldsOf(const proto::Message& message) {
  std::vector<const Field*> present;
  message.GetReflection()->ListFields(message, &present);
  Attrs fields;
  for (const Field* field : present) {
    if (field->name() == "base") {
      fields = Get(message, field, -1).AsDict();
    } else if (field->is_repeated()) {
      std::vector<Attr> items(message.GetReflection()->FieldSize(message, field));
      for (int i = 0; i < std::ssize(items); ++i) items[i] = Get(message, field, i);
      fields.set(field->name(), items);
    } else {
      fields.set(field->name(), Get(message, field, -1));
    }
  }
  return fields;
}

}  // namespace

std::string SerializeFields(const char* message_name, const Attrs& fields) {
  const std::unique_ptr<proto::Message> message = NewMessage(message_name);
  for (const auto& [name, value] : fields) SetField(*message, name, value);
  Require(message->ByteSizeLong() <= INT32_MAX, "models and feeds in memory may take 2 GiB in all; give them as files");
  return message->SerializeAsString();
}

Attrs ParseFields(const char* message_name, std::string_view bytes) {
  const std::unique_ptr<proto::Message> message = NewMessage(message_name);
  if (!message->ParseFromString(bytes)) Fail(Code::kInternal, "another process sent a damaged ", message_name);
  return FieldsOf(*message);
}

std::string SerializeAttr(const Attr& value) {
  const Module carrier;
  carrier.set("value", value);
  return carrier.ToBinary();
}

Attr ParseAttr(std::string_view bytes) { return Module::Parse(bytes, "another process's message").attr("value"); }

}  // namespace tandem::harness
