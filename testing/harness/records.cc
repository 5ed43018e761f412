#include "testing/harness/records.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "tandem/ir.h"

namespace tandem::harness {
namespace {

// A record is the length of a header, the header, and the tensors, each padded to this. The header is a binary module,
// whose attributes can hold any field.
constexpr size_t kAlignment = 8;

size_t Padded(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

}  // namespace

void AppendRecord(const std::string& path, const Record& record) {
  std::vector<Attrs> shards;
  shards.reserve(record.shards.size());
  for (const Shard& shard : record.shards) {
    shards.push_back({{"name", shard.name},
                      {"dtype", shard.tensor.dtype()},
                      {"shape", shard.tensor.shape()},
                      {"global_shape", shard.global_shape},
                      {"offsets", shard.offsets},
                      {"stored_shape", shard.stored_shape}});
  }
  const Module carrier;
  carrier.set("fields", record.fields);
  carrier.set("shards", shards);
  const std::string header = carrier.ToBinary();
  const uint64_t length = header.size();

  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  const auto write = [&](std::string_view bytes) {
    io::WriteFully(descriptor, bytes, path);
    io::WriteFully(descriptor, std::string(Padded(bytes.size()) - bytes.size(), '\0'), path);
  };
  write(std::string(reinterpret_cast<const char*>(&length), sizeof length) + header);
  for (const Shard& shard : record.shards) write(io::BytesOf(shard.tensor));
}

std::optional<Record> RecordReader::Next() {
  if (position_ >= file_.bytes().size()) return std::nullopt;
  const auto length = *file_.TensorAt(position_, {DType::kU64, {}}).data<uint64_t>();
  const Module carrier = Module::Parse(file_.bytes().substr(position_ + sizeof length, length), "a worker's record");
  position_ += Padded(sizeof length + length);
  Record record{carrier.get<Attrs>("fields")};
  for (const Attrs& shard : carrier.get<std::vector<Attrs>>("shards")) {
    const Tensor tensor = file_.TensorAt(position_, {shard.get<DType>("dtype"), shard.get<Shape>("shape")});
    position_ += Padded(tensor.bytes());
    record.shards.push_back({shard.get<std::string>("name"), tensor, shard.get<Shape>("global_shape"),
                             shard.get<Shape>("offsets"), shard.get<Shape>("stored_shape")});
  }
  return record;
}

Record ReadRecord(const std::string& path) {
  std::optional<Record> record = RecordReader(path).Next();
  if (!record) Fail(Code::kInternal, path, " is empty");
  return std::move(*record);
}

Attrs Assemble(const std::vector<std::vector<Shard>>& by_rank) {
  struct Whole {
    Tensor tensor;
    std::vector<const Shard*> parts;
  };
  std::map<std::string, Whole> wholes;
  std::vector<std::string> order;
  std::vector<Attrs::Entry> variants;
  for (size_t rank = 0; rank < by_rank.size(); ++rank) {
    for (const Shard& shard : by_rank[rank]) {
      const Type type{shard.tensor.dtype(), shard.global_shape};
      const auto [entry, is_new] = wholes.try_emplace(shard.name);
      Whole& whole = entry->second;
      const auto twin = std::find_if(whole.parts.begin(), whole.parts.end(), [&](const Shard* part) {
        return part->offsets == shard.offsets && part->tensor.shape() == shard.tensor.shape();
      });
      if (is_new) {
        order.push_back(shard.name);
        whole.tensor = type == shard.tensor.type() ? shard.tensor : Tensor::Zeros(type);
        if (type != shard.tensor.type()) whole.tensor.SetBlock(shard.offsets, shard.tensor);
        whole.parts.push_back(&shard);
      } else if (type == whole.tensor.type() && shard.tensor.elements() == 0) {
        continue;
      } else if (type == whole.tensor.type() && twin == whole.parts.end() && whole.parts[0]->tensor.type() != type) {
        whole.tensor.SetBlock(shard.offsets, shard.tensor);
        whole.parts.push_back(&shard);
      } else if (twin == whole.parts.end() || (*twin)->tensor != shard.tensor) {
        variants.emplace_back(Str(shard.name, "@rank", rank), shard.tensor);
      }
    }
  }
  std::vector<Attrs::Entry> entries;
  for (const std::string& name : order) {
    const Whole& whole = wholes[name];
    const Shape& stored = whole.parts[0]->stored_shape;
    entries.emplace_back(name, stored.empty() ? whole.tensor : whole.tensor.Reshaped(stored));
  }
  entries.insert(entries.end(), variants.begin(), variants.end());
  return Attrs(std::move(entries));
}

}  // namespace tandem::harness
