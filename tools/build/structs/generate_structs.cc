// Usage: generate_structs DESCRIPTOR_SET FOLDER
//
// Writes a header of plain C++17 structs for each .proto file of the checker, and descriptors.inc for wire.cc. The
// public header may use only the standard library, so it cannot have protoc's classes. A field called `base` becomes
// the struct's base class.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <fstream>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace {

namespace proto = google::protobuf;
using absl::StrCat;

// The name by which each file's header is included.
const std::map<std::string_view, std::string> kHeaders = {{"check/messages/check.proto", "tandem/check_messages.h"},
                                                          {"check/messages/cpp.proto", "tandem/check_attrs.h"},
                                                          {"check/messages/job.proto", "check/messages/job.h"},
                                                          {"check/messages/trace.proto", "check/messages/trace.h"}};

// This program is built without cpp.proto, so the option there is an unknown field to it.
template <class Descriptor>
std::string CppOption(const Descriptor* descriptor) {
  const proto::UnknownFieldSet& options = descriptor->options().unknown_fields();
  return options.empty() ? "" : std::string(options.field(0).length_delimited());
}

template <class Descriptor>
std::string Comment(const Descriptor* descriptor, const char* indent) {
  proto::SourceLocation location;
  if (!descriptor->GetSourceLocation(&location)) return "";
  std::string lines;
  for (const std::string& paragraph : location.leading_detached_comments) lines += paragraph;
  std::string text;
  for (const std::string_view line : absl::StrSplit(lines + location.leading_comments, '\n', absl::SkipEmpty())) {
    text += StrCat(indent, "//", line, "\n");
  }
  return text;
}

// COMPARE_PASSES becomes kComparePasses.
std::string Enumerator(const proto::EnumValueDescriptor* value) {
  std::string name = "k";
  for (const std::string_view word : absl::StrSplit(value->name(), '_')) {
    name += StrCat(word.substr(0, 1), absl::AsciiStrToLower(word.substr(1)));
  }
  return name;
}

std::string TypeOf(const proto::FieldDescriptor* field) {
  if (!CppOption(field).empty()) return CppOption(field);
  const std::string_view name = field->message_type() != nullptr ? field->message_type()->name()
                                : field->enum_type() != nullptr  ? field->enum_type()->name()
                                                                 : field->cpp_type_name();
  std::string type = absl::StrReplaceAll(name, {{"int32", "int"}, {"int64", "int64_t"}, {"string", "std::string"}});
  return field->is_repeated() ? StrCat("std::vector<", type, ">") : type;
}

std::string DefaultOf(const proto::FieldDescriptor* field) {
  proto::FieldDescriptorProto declaration;
  field->CopyTo(&declaration);
  const std::string& value = declaration.default_value();
  if (value.empty()) return "{}";
  if (field->enum_type() != nullptr) return StrCat(TypeOf(field), "::", Enumerator(field->default_value_enum()));
  if (field->cpp_type() == proto::FieldDescriptor::CPPTYPE_STRING) return StrCat("\"", value, "\"");
  return CppOption(field).empty() ? value : StrCat(TypeOf(field), "{", value, "}");
}

std::string Enum(const proto::EnumDescriptor* type) {
  std::string text = StrCat(Comment(type, ""), "enum class ", type->name(), " : uint8_t {\n");
  for (int i = 0; i < type->value_count(); ++i) {
    text +=
        StrCat(Comment(type->value(i), "  "), "  ", Enumerator(type->value(i)), " = ", type->value(i)->number(), ",\n");
  }
  return text + "};\n\n";
}

std::string Struct(const proto::Descriptor* message) {
  std::string base;
  std::string members;
  std::string visits;
  for (int i = 0; i < message->field_count(); ++i) {
    const proto::FieldDescriptor* field = message->field(i);
    if (field->name() == "base") {
      base = " : " + TypeOf(field);
      visits += StrCat("    ", TypeOf(field), "::VisitFields(self, visit);\n");
    } else {
      members += StrCat(Comment(field, "  "), "  ", TypeOf(field), " ", field->name(), " = ", DefaultOf(field), ";\n");
      visits += StrCat("    visit(\"", field->name(), "\", self.", field->name(), ");\n");
    }
  }
  if (!CppOption(message).empty()) members += StrCat("\n  ", CppOption(message), "\n");
  return StrCat(Comment(message, ""), "struct ", message->name(), base, " {\n", members,
                "\n  static constexpr const char* kMessageName = \"", message->full_name(), "\";\n",
                "  template <class Self, class Visit>\n  static void VisitFields(Self& self, const Visit& visit) {\n",
                visits, "  }\n};\n\n");
}

std::string Header(const proto::FileDescriptor* file) {
  const std::string space = absl::StrReplaceAll(file->package(), {{".", "::"}});
  std::string text = StrCat("// Generated from ", file->name(), ". Do not edit.\n#pragma once\n\n");
  for (int i = 0; i < file->dependency_count(); ++i) {
    text += StrCat("#include \"", kHeaders.at(file->dependency(i)->name()), "\"\n");
  }
  text += StrCat("\nnamespace ", space, " {\n\n");
  for (int i = 0; i < file->enum_type_count(); ++i) text += Enum(file->enum_type(i));
  for (int i = 0; i < file->message_type_count(); ++i) text += Struct(file->message_type(i));
  return StrCat(text, "}  // namespace ", space, "\n");
}

}  // namespace

int main(int argc, char** argv) {
  proto::FileDescriptorSet files;
  std::ifstream input(argc == 3 ? argv[1] : "", std::ios::binary);
  if (!input || !files.ParseFromIstream(&input)) return 1;
  const std::string folder = StrCat(argv[2], "/");
  proto::DescriptorPool pool(proto::DescriptorPool::generated_pool());
  for (proto::FileDescriptorProto& file : *files.mutable_file()) {
    const proto::FileDescriptor* built = pool.BuildFile(file);
    if (built == nullptr) return 1;
    file.clear_source_code_info();
    if (file.name().ends_with("/cpp.proto")) continue;
    std::ofstream(folder + absl::StrReplaceAll(kHeaders.at(file.name()),
                                               {{"check/messages/", ""}, {"tandem/", "include/tandem/"}}))
        << Header(built);
  }
  std::ofstream(folder + "descriptors.inc") << '"' << absl::CEscape(files.SerializeAsString()) << "\"\n";
  return 0;
}
