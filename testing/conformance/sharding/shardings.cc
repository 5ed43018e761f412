#include "testing/conformance/sharding/shardings.h"

#include <utility>

namespace tandem {
namespace {

double Addend(int64_t part, int64_t element) { return static_cast<double>((part * 5 + element * 3) % 7 - 3); }

std::string Joined(const AxisNames& axes) {
  std::string text;
  for (const std::string& axis : axes) text += (text.empty() ? "" : "+") + axis;
  return text.empty() ? "_" : text;
}

}  // namespace

std::vector<Sharding> AllShardings(const Mesh& mesh, int rank, bool with_partial) {
  std::vector<Sharding> all = {{mesh.name, std::vector<AxisNames>(rank)}};
  for (const std::string& axis : mesh.axes) {
    for (size_t known = 0, count = all.size(); known < count; ++known) {
      const Sharding without = all[known];
      for (int dim = 0; dim < rank; ++dim) {
        for (int place = 0; place <= std::ssize(without.dims[dim]); ++place) {
          AxisNames& axes = all.emplace_back(without).dims[dim];
          axes.insert(axes.begin() + place, axis);
        }
      }
      if (with_partial) all.emplace_back(without).partial.push_back(axis);
    }
  }
  return all;
}

Tensor FeedFor(const Tensor& whole, const Sharding& sharding, const Mesh& mesh, int position) {
  if (sharding.partial.empty()) return whole;
  const Shape strides = DenseStrides(mesh.sizes);
  int64_t parts = 1;
  int64_t part = 0;
  for (const std::string& axis : sharding.partial) {
    const int64_t size = mesh.AxisSize(axis);
    part = part * size + position / strides[mesh.AxisIndex(axis)] % size;
    parts *= size;
  }
  std::vector<double> values = whole.values();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (sharding.reduction != "sum") {
      values[i] += static_cast<double>((part + i) % parts * (sharding.reduction == "max" ? -1 : 1));
    } else if (part > 0) {
      values[i] = Addend(part, i);
    } else {
      for (int64_t other = 1; other < parts; ++other) values[i] -= Addend(other, i);
    }
  }
  return Tensor::FromValues(whole.type(), values);
}

std::string ToString(const Sharding& sharding) {
  AxisNames dims;
  for (const AxisNames& axes : sharding.dims) dims.push_back(Joined(axes));
  const std::string text = Str(sharding.mesh, dims);
  return sharding.partial.empty() ? text : Str(text, " ", sharding.reduction, "(", Joined(sharding.partial), ")");
}

}  // namespace tandem
