#include "check/launch/records.h"

#include "check/messages/wire.h"

namespace tandem::harness {
namespace {

// A record is the length of a RecordHeader, the header, and the tensors' bytes. Each is padded to a multiple of this.
constexpr size_t kAlignment = 8;

size_t Padded(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

}  // namespace

size_t AppendRecord(const std::string& path, const Record& record) {
  RecordHeader header{record.outcome};
  for (const auto& [name, tensor, global_shape, offsets, stored_shape] : record.shards) {
    header.shards.push_back({name, tensor.dtype(), tensor.shape(), global_shape, offsets, stored_shape});
  }
  const std::string bytes = Serialize(header);
  const uint64_t length = bytes.size();
  std::vector<std::string_view> parts = {{reinterpret_cast<const char*>(&length), sizeof length}};
  const auto add = [&](std::string_view part) {
    static constexpr char kZeros[kAlignment] = {};
    parts.insert(parts.end(), {part, {kZeros, Padded(part.size()) - part.size()}});
  };
  add(bytes);
  for (const Shard& shard : record.shards) add(io::BytesOf(shard.tensor));
  io::AppendToFile(path, parts);
  size_t total = 0;
  for (const std::string_view part : parts) total += part.size();
  return total;
}

Record RecordReader::Next() {
  const std::optional<Record> record = NextIfWhole();
  if (!record) Fail(Code::kInternal, path_, " lacks a result");
  return *record;
}

std::optional<Record> RecordReader::NextIfWhole() {
  const size_t size = file_.bytes().size();
  if (position_ + sizeof(uint64_t) > size) return std::nullopt;
  const auto length = *file_.TensorAt(position_, {DType::kU64, {}}).data<uint64_t>();
  size_t end = position_ + Padded(sizeof length + length);
  if (length > size || end > size) return std::nullopt;
  const auto header = Parse<RecordHeader>(file_.bytes().substr(position_ + sizeof length, length));
  Record record{header.outcome};
  for (const ShardHeader& shard : header.shards) {
    const Type type{shard.dtype, shard.shape};
    if (end + Padded(type.bytes()) > size) return std::nullopt;
    record.shards.push_back(
        {shard.name, file_.TensorAt(end, type), shard.global_shape, shard.offsets, shard.stored_shape});
    end += Padded(type.bytes());
  }
  position_ = end;
  return record;
}

}  // namespace tandem::harness
