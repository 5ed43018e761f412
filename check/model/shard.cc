#include "check/model/shard.h"

#include <algorithm>
#include <map>

namespace tandem::harness {

Shard MakeShard(std::string name, Tensor tensor, Value layout) {
  Shape whole = layout.get<Shape>("global_shape", tensor.shape());
  Shape offsets = layout.get<Shape>("offsets", Shape(whole.size(), 0));
  return {std::move(name), std::move(tensor), std::move(whole), std::move(offsets),
          layout.producer() ? Shape() : layout.get<Shape>("stored_shape", {})};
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
