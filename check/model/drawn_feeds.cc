#include "check/model/drawn_feeds.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_set>

#include "absl/strings/numbers.h"
#include "check/model/model_source.h"

namespace tandem::harness {
namespace {

struct Draw {
  std::string name;
  Type type;
  InputUse use;
};

bool IsAnyOf(Op op, std::initializer_list<std::string_view> names) { return std::ranges::count(names, op.name()) > 0; }

// How many ids an operand of the op chooses from, or 0 if it holds no ids.
int64_t IdCount(Op op, int operand) {
  if (IsAnyOf(op, {"one_hot", "route"})) return op.get<int64_t>(op.is("route") ? "experts" : "depth");
  if (operand != 1) return 0;
  if (IsAnyOf(op, {"gather", "scatter"})) return op.operand(0).dim(op.get<int>("axis"));
  if (!IsAnyOf(op, {"cross_entropy", "embedding", "pick"})) return 0;
  return op.get<int64_t>("vocabulary", op.operand(0).dim(op.is("embedding") ? 0 : -1));
}

Type SettledType(Op input, const Job& job) {
  const Value value = input.result();
  Type type{value.dtype(), value.get<Shape>("global_shape", value.shape())};
  auto names = input.get<std::vector<std::string>>("dim_names", {});
  names.resize(type.rank());
  for (int i = 0; i < type.rank(); ++i) {
    if (type.shape[i] != kUnknownDim) continue;
    type.shape[i] = GivenDims(job.request).get<int64_t>(names[i].c_str(), DefaultDims(job)[i == 0 ? 0 : 1]);
  }
  type.shape = job.feed_shapes.get<Shape>(input.get<std::string>("name").c_str(), type.shape);
  type.Validate();
  Require(type.bytes() < sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / (2 * job.world_size), "the input '",
          value.name(), "' of type ", type, " is too large for this machine's memory");
  return type;
}

Tensor DrawInput(const Draw& draw, std::mt19937_64& generator) {
  const bool is_mask = !IsFloat(draw.type.dtype) || draw.name.find("mask") != std::string::npos;
  const int64_t row = draw.type.shape.empty() ? 1 : draw.type.shape.back();
  // A narrow type cannot hold every id.
  const int64_t most_ids = SizeOf(draw.type.dtype) < 4 ? (draw.type.dtype == DType::kBool ? 2 : 128) : 1 << 24;
  const Tensor tensor(draw.type);
  int64_t ones = 0;
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    // The standard distributions differ between libraries.
    const double unit = std::ldexp(static_cast<double>(generator() >> 11), -53);
    if (i % row == 0) ones = row - static_cast<int64_t>(unit * static_cast<double>(row + 1) / 2);
    double value = draw.use.is_positive ? 0.1 + 0.8 * unit : 2 * unit - 1;
    if (is_mask) value = draw.use.is_positive || i % row < ones ? 1 : 0;
    if (draw.use.id_count > 0) value = std::floor(unit * static_cast<double>(std::min(draw.use.id_count, most_ids)));
    VisitDType(tensor.dtype(), [&]<class T>(T) { static_cast<T*>(tensor.raw())[i] = static_cast<T>(value); });
  }
  return tensor;
}

// A power with a whole exponent, such as a square, takes any base.
bool NeedsPositive(Op op, int operand) {
  if (operand > 0) return op.is("div");
  if (!op.is("pow")) return IsAnyOf(op, {"log", "rsqrt", "sqrt"});
  const double exponent = ScalarConstant(op.operand(1)).value_or(-1);
  return exponent < 0 || exponent != std::floor(exponent);
}

}  // namespace

bool PassesOn(Op op, int operand) {
  if (op.is("select")) return operand > 0;
  return op.is("concat") ||
         (operand == 0 && IsAnyOf(op, {"broadcast_to", "cast", "embedding", "gather", "opaque", "pad", "reshape",
                                       "reshard", "slice", "split", "squeeze", "transpose", "unfold", "unsqueeze"}));
}

std::optional<double> ScalarConstant(Value value) {
  Op op = value.producer();
  while (op.is("cast") || op.is("broadcast_to") || op.is("reshape") || op.is("unsqueeze"))
    op = op.operand(0).producer();
  if (op.is("fill_constant")) return op.get("value", 0.0);
  if (!op.is("constant") || op.result().type().elements() != 1) return std::nullopt;
  return op.get<Tensor>("value").at(0);
}

// Follows the input's elements to the ops that restrict them. They may have constants added on the way.
InputUse UseOf(Value input) {
  InputUse use;
  std::unordered_set<Value> seen;
  for (std::vector<std::pair<Value, double>> pending = {{input, 0}}; !pending.empty();) {
    const auto [value, offset] = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    for (const Op user : value.users()) {
      for (int i = 0; i < user.operand_count(); ++i) {
        if (user.operand(i) != value) continue;
        if (IdCount(user, i) > 0) {
          const auto count = static_cast<int64_t>(std::max(1.0, static_cast<double>(IdCount(user, i)) - offset));
          use.id_count = use.id_count == 0 ? count : std::min(use.id_count, count);
        }
        use.is_positive |= NeedsPositive(user, i);
        double added = 0;
        const bool shifts = user.is("add") && IsInteger(value.dtype()) && user.operand(1 - i).producer().is("constant");
        if (shifts) {
          for (const double x : user.operand(1 - i).producer().get<Tensor>("value").values())
            added = std::max(added, x);
        }
        if (!shifts && !PassesOn(user, i)) continue;
        for (const Value result : user.results()) pending.emplace_back(result, offset + added);
      }
    }
  }
  return use;
}

Attrs GivenDims(const RunOptions& options) {
  Attrs dims;
  for (const std::string& flag : options.dims) {
    const size_t equals = flag.rfind('=');
    int64_t size = 0;
    Require(equals != std::string::npos && equals > 0 && absl::SimpleAtoi(flag.substr(equals + 1), &size) && size >= 0,
            "a dimension is NAME=N, such as batch=8, not '", flag, "'");
    dims.set(flag.substr(0, equals), size);
  }
  return dims;
}

Shape DefaultDims(const Job& job) {
  const int64_t rows = int64_t{2} * job.world_size * std::max(job.request.micro_batches, 1);
  return {job.request.batch > 0 ? job.request.batch : rows, 8};
}

Tensor DrawTensor(std::mt19937_64& random, const Type& type, double low, double high) {
  std::vector<double> values(type.elements());
  for (double& value : values) value = low + (high - low) * std::ldexp(static_cast<double>(random() >> 40), -24);
  return Tensor::FromValues(type, values);
}

std::function<Attrs(int64_t step)> DrawnFeeds(const Job& job, int rank, const Module& module) {
  std::vector<Draw> draws;
  std::string list;
  for (const Op input : InputsOf(module.main())) {
    if (input.has("default")) continue;
    Draw& draw =
        draws.emplace_back(Draw{input.get<std::string>("name"), SettledType(input, job), UseOf(input.result())});
    list += Str(list.empty() ? "" : ", ", draw.name, " ", draw.type);
    if (draw.use.id_count > 0) list += Str(" below ", draw.use.id_count);
  }
  if (!draws.empty() && job.request.steps > 0) {
    TANDEM_LOG(TDM_LOG_WARNING, "There is no --feed, so random inputs are drawn from the seed ", job.seed, ": ", list);
  }
  // The ranks of a partitioned program share one feed.
  const int64_t stream = IsWrittenPerRank(module) && !module.has("stage") ? rank : 0;
  return [draws, seed = job.seed, stream](int64_t step) {
    Attrs feeds;
    for (const Draw& draw : draws) {
      // The input's name is part of the seed, so that two files of one model draw the same.
      Shape words = {seed, seed >> 32, step, step >> 32, stream};
      words.insert(words.end(), draw.name.begin(), draw.name.end());
      std::seed_seq sequence(words.begin(), words.end());
      std::mt19937_64 generator(sequence);
      feeds.set(draw.name, DrawInput(draw, generator));
    }
    return feeds;
  };
}

}  // namespace tandem::harness
