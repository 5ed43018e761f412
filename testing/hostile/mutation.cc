#include "testing/hostile/mutation.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "tandem/error.h"

namespace tandem::hostile {
namespace {

using namespace std::string_literals;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Tokens = std::vector<std::string>;

// A neighbour of `old`, a small number, or one beside a power of two.
int64_t BorderlineInteger(int64_t old, Random& random) {
  constexpr int kPowers[] = {4, 6, 8, 15, 16, 24, 30, 31, 32, 40, 53, 58, 59, 62, 63, 63};
  const size_t kind = random.Below(4);
  if (kind < 2) return static_cast<int64_t>(random.Below(9)) - 3;
  const uint64_t near =
      (kind == 2 && random.OneIn(2) ? old : uint64_t{1} << random.Pick(kPowers)) + random.Below(3) - 1;
  return static_cast<int64_t>(random.OneIn(4) ? -near : near);
}

double BorderlineReal(Random& random) {
  constexpr double kReals[] = {0,     -0.0, 0.5,  1,     -1,   1.5,      3,         1e-6,
                               1e-45, 1e9,  1e19, -1e19, 3e38, INFINITY, -INFINITY, NAN};
  return random.Pick(kReals);
}

std::string OddName(Random& random) {
  const std::string names[] = {"",  "0",   "_",        "a\0b"s, "</script>", "../x",  "/",
                               "?", "a b", "\xFF\xC0", "größe", "a\nb",      "'\"\\", std::string(300, 'n')};
  return random.Pick(names);
}

bool IsWordByte(char c) {
  return absl::ascii_isalnum(c) || !absl::ascii_isascii(c) || std::strchr("_.%@-", c) != nullptr;
}

// Each has the spaces that follow it, and joined they are the text.
Tokens Tokenize(const std::string& text) {
  Tokens tokens;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    end = start + 1;
    if (text[start] == '"' || text[start] == '\'') end = std::min(text.find(text[start], end), text.size() - 1) + 1;
    while (IsWordByte(text[start]) && end < text.size() && IsWordByte(text[end])) ++end;
    while (end < text.size() && text[end] == ' ') ++end;
    tokens.push_back(text.substr(start, end - start));
  }
  return tokens;
}

bool IsNumber(const std::string& token) { return absl::ascii_isdigit(token[0]) || token[0] == '-'; }

// The kind of a token, and its neighbours' first letters.
std::string PlaceOf(const Tokens& tokens, size_t at) {
  const auto kind = [&](size_t i) {
    return i >= tokens.size() ? '$' : absl::ascii_isalnum(tokens[i][0]) ? 'a' : tokens[i][0];
  };
  return {kind(at - 1), kind(at), kind(at + 1)};
}

class TextDamage {
 public:
  explicit TextDamage(const std::vector<std::string>& samples) {
    for (const std::string& sample : samples) {
      const Tokens& tokens = samples_.emplace_back(Tokenize(sample));
      for (size_t i = 0; i < tokens.size(); ++i) by_place_[PlaceOf(tokens, i)].push_back(tokens[i]);
    }
    for (auto& [place, tokens] : by_place_) {
      std::ranges::sort(tokens);
      tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
    }
  }

  std::string operator()(const std::string& input, Random& random) const {
    if (input.empty() || random.OneIn(16)) return MutateBytes(input, random);
    Tokens tokens = Tokenize(input);
    const size_t at = random.Below(tokens.size());
    const size_t kind = random.Below(8);
    if (kind < 4) {
      ChangeNumber(tokens, random);
    } else if (kind < 6) {
      ChangeWord(tokens, at, random);
    } else {
      ChangeRun(tokens, at, random);
    }
    return absl::StrJoin(tokens, "");
  }

 private:
  static void ChangeNumber(Tokens& tokens, Random& random) {
    std::vector<size_t> numbers;
    for (size_t i = 0; i < tokens.size(); ++i) {
      if (IsNumber(tokens[i])) numbers.push_back(i);
    }
    if (numbers.empty()) return;
    const size_t at = random.Pick(numbers);
    const std::string old = tokens[at];
    const char* const odd[] = {"?", "1e999", "99999999999999999999", "0x10", "1,1", "[]", "true"};
    const bool is_real = (old.find('.') != std::string::npos) != random.OneIn(16);
    const std::string fresh = random.OneIn(8) ? random.Pick(odd)
                              : is_real       ? Str(BorderlineReal(random))
                                              : Str(BorderlineInteger(std::strtoll(old.c_str(), nullptr, 10), random));
    // A size must often change wherever it stands, for the types to agree.
    if (random.OneIn(3)) std::ranges::replace(tokens, old, fresh);
    tokens[at] = fresh;
  }

  void ChangeWord(Tokens& tokens, size_t at, Random& random) const {
    while (at + 1 < tokens.size() && !IsWordByte(tokens[at][0]) && tokens[at].size() <= 2) ++at;
    const std::string old = tokens[at];
    const auto alike = by_place_.find(PlaceOf(tokens, at));
    const std::string fresh = random.OneIn(8)                               ? Str('"', OddName(random), '"')
                              : alike == by_place_.end() || random.OneIn(4) ? random.Pick(tokens)
                                                                            : random.Pick(alike->second);
    if (random.OneIn(3)) std::ranges::replace(tokens, old, fresh);
    tokens[at] = fresh;
  }

  // A run ends before the next token like its first, so it is often an item of a list, or a line.
  void ChangeRun(Tokens& tokens, size_t at, Random& random) const {
    while (at + 1 < tokens.size() && std::strchr(",\n[({", tokens[at][0]) == nullptr) ++at;
    const auto run_from = [&](const Tokens& source, size_t start) {
      const auto first = source.begin() + static_cast<int64_t>(start);
      const auto like = std::find(first + 1, source.end(), *first);
      return Tokens(first, like == source.end() || random.OneIn(3) ? std::min(first + 2, source.end()) : like);
    };
    Tokens run = run_from(tokens, at);
    const auto position = tokens.begin() + static_cast<int64_t>(at);
    if (random.OneIn(3)) {
      tokens.erase(position, position + std::ssize(run));
      return;
    }
    const Tokens& donor = random.Pick(samples_);
    const auto like = std::find(donor.begin() + static_cast<int64_t>(random.Below(donor.size())), donor.end(), run[0]);
    if (like != donor.end() && random.OneIn(2)) run = run_from(donor, like - donor.begin());
    const Tokens copies(random.OneIn(6) ? random.Below(70) : 1, absl::StrJoin(run, ""));
    tokens.insert(position, copies.begin(), copies.end());
  }

  std::vector<Tokens> samples_;
  std::map<std::string, Tokens> by_place_;
};

// A field, or with an index of 0 or more, one item of a repeated field.
struct Slot {
  Message* message;
  const FieldDescriptor* field;
  int index;

  const google::protobuf::Reflection& access() const { return *message->GetReflection(); }
  Message* child() const {
    return index < 0 ? access().MutableMessage(message, field) : access().MutableRepeatedMessage(message, field, index);
  }
  std::string text() const {
    return index < 0 ? access().GetString(*message, field) : access().GetRepeatedString(*message, field, index);
  }
};

void ListSlots(Message& message, std::vector<Slot>& slots) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    constexpr int kMostItems = 16;
    const bool is_message = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
    const int count = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 0;
    for (int i = count == 0 ? -1 : 0; i < count && (is_message || i < kMostItems); ++i) {
      slots.push_back({&message, field, i});
      if (is_message) ListSlots(*slots.back().child(), slots);
    }
  }
}

class MessageDamage {
 public:
  MessageDamage(const std::string& type, const std::vector<std::string>& samples) {
    const auto* descriptor = google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(type);
    Require(descriptor != nullptr, "no loaded library defines ", type);
    prototype_ = google::protobuf::MessageFactory::generated_factory()->GetPrototype(descriptor);
    for (const std::string& sample : samples) {
      Require(samples_.emplace_back(prototype_->New())->ParseFromString(sample), "a sample is not a ", type);
      std::vector<Slot> slots;
      ListSlots(*samples_.back(), slots);
      for (const Slot& slot : slots) donors_[slot.field].push_back(slot);
    }
  }

  std::string operator()(const std::string& input, Random& random) const {
    const std::unique_ptr<Message> root(prototype_->New());
    std::vector<Slot> slots;
    if (root->ParseFromString(input)) ListSlots(*root, slots);
    if (slots.empty() || random.OneIn(16)) return MutateBytes(input, random);
    Slot slot = random.Pick(slots);
    const size_t kind = random.Below(12);
    if (kind == 0) {
      Drop(slot);
      return root->SerializeAsString();
    }
    // Most slots are messages and names, but most faults are in numbers.
    for (int tries = 0; kind > 6 && tries < 8 && slot.field->cpp_type() >= FieldDescriptor::CPPTYPE_STRING; ++tries) {
      slot = random.Pick(slots);
    }
    if (kind == 1) {
      const auto* descriptor = slot.message->GetDescriptor();
      slot.field = descriptor->field(static_cast<int>(random.Below(descriptor->field_count())));
    }
    if (kind <= 2) slot.index = -1;
    Fill(slot, slots, random);
    return root->SerializeAsString();
  }

 private:
  static void Drop(const Slot& slot) {
    if (slot.index < 0) return slot.access().ClearField(slot.message, slot.field);
    slot.access().SwapElements(slot.message, slot.field, slot.index,
                               slot.access().FieldSize(*slot.message, slot.field) - 1);
    slot.access().RemoveLast(slot.message, slot.field);
  }

  // The same field, in a sample or in the message itself. Null if none was found.
  const Slot* Donor(const Slot& slot, const std::vector<Slot>& own, Random& random) const {
    for (int tries = random.OneIn(2) ? 0 : 20; tries > 0 && slot.field->message_type() == nullptr; --tries) {
      if (const Slot& other = random.Pick(own); other.field == slot.field) return &other;
    }
    const auto found = donors_.find(slot.field);
    return found == donors_.end() ? nullptr : &random.Pick(found->second);
  }

  // A repeated field without an index gets another item.
  void Fill(const Slot& slot, const std::vector<Slot>& own, Random& random) const {
    using Access = google::protobuf::Reflection;
    const auto store = [&](auto set, auto set_item, auto add, auto value) {
      if (slot.index >= 0) return (slot.access().*set_item)(slot.message, slot.field, slot.index, value);
      (slot.access().*(slot.field->is_repeated() ? add : set))(slot.message, slot.field, value);
    };
    const int64_t integer = BorderlineInteger(8, random);
    const double real = BorderlineReal(random);
    const Slot* donor = Donor(slot, own, random);
    switch (slot.field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return store(&Access::SetInt32, &Access::SetRepeatedInt32, &Access::AddInt32,
                     static_cast<int32_t>(random.OneIn(2) ? integer : random.Below(18)));
      case FieldDescriptor::CPPTYPE_INT64:
        return store(&Access::SetInt64, &Access::SetRepeatedInt64, &Access::AddInt64, integer);
      case FieldDescriptor::CPPTYPE_UINT32:
        return store(&Access::SetUInt32, &Access::SetRepeatedUInt32, &Access::AddUInt32,
                     static_cast<uint32_t>(integer));
      case FieldDescriptor::CPPTYPE_UINT64:
        return store(&Access::SetUInt64, &Access::SetRepeatedUInt64, &Access::AddUInt64,
                     static_cast<uint64_t>(integer));
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return store(&Access::SetDouble, &Access::SetRepeatedDouble, &Access::AddDouble, real);
      case FieldDescriptor::CPPTYPE_FLOAT:
        return store(&Access::SetFloat, &Access::SetRepeatedFloat, &Access::AddFloat, static_cast<float>(real));
      case FieldDescriptor::CPPTYPE_BOOL:
        return store(&Access::SetBool, &Access::SetRepeatedBool, &Access::AddBool, random.OneIn(2));
      case FieldDescriptor::CPPTYPE_ENUM:
        return store(&Access::SetEnumValue, &Access::SetRepeatedEnumValue, &Access::AddEnumValue,
                     static_cast<int>(random.Below(16)));
      case FieldDescriptor::CPPTYPE_STRING:
        return FillText(slot, donor, random);
      case FieldDescriptor::CPPTYPE_MESSAGE: {
        const bool appends = slot.index < 0 && slot.field->is_repeated();
        Message* target = appends ? slot.access().AddMessage(slot.message, slot.field) : slot.child();
        if (donor != nullptr) target->CopyFrom(*donor->child());
      }
    }
  }

  static void FillText(const Slot& slot, const Slot* donor, Random& random) {
    std::string text = donor == nullptr || random.OneIn(8) ? OddName(random) : donor->text();
    if (random.OneIn(8)) text = MutateBytes(text, random);
    if (slot.index >= 0) return slot.access().SetRepeatedString(slot.message, slot.field, slot.index, text);
    if (slot.field->is_repeated()) return slot.access().AddString(slot.message, slot.field, text);
    slot.access().SetString(slot.message, slot.field, text);
  }

  const Message* prototype_;
  std::vector<std::shared_ptr<Message>> samples_;
  std::map<const FieldDescriptor*, std::vector<Slot>> donors_;
};

}  // namespace

std::string MutateBytes(std::string bytes, Random& random) {
  if (bytes.empty()) return OddName(random);
  const size_t at = random.Below(bytes.size());
  const size_t count = std::min(size_t{1} << random.Below(4), bytes.size() - at);
  const size_t kind = random.Below(8);
  if (kind == 0) return bytes.substr(0, at);
  if (kind == 1) return bytes.erase(at, count);
  if (kind == 2) return bytes.insert(at, bytes.substr(at, count));
  if (kind == 3) return bytes.replace(at, 1, 1, static_cast<char>(random.Below(256)));
  int64_t number = 0;
  std::memcpy(&number, &bytes[at], count);
  number = BorderlineInteger(number, random);
  std::memcpy(&bytes[at], &number, count);
  return bytes;
}

Mutator TextMutator(const std::vector<std::string>& samples) { return TextDamage(samples); }

Mutator MessageMutator(const std::string& type, const std::vector<std::string>& samples) {
  return MessageDamage(type, samples);
}

}  // namespace tandem::hostile
