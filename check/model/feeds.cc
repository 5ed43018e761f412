#include "check/model/feeds.h"

#include <algorithm>
#include <filesystem>

#include "core/base/context.h"
#include "core/base/suggest.h"
#include "io/tensor_file.h"
#include "tandem/ops/random.h"

namespace tandem::harness {
namespace {

using Stored = std::map<std::string, io::StoredTensor>;

void ReadFeedFile(const std::string& flag, Stored& merged) {
  const auto [given_name, path] = SplitFeed(flag);
  const bool named = !given_name.empty();
  Stored tensors = io::ReadTensorFile(path).tensors;
  const bool single = tensors.size() == 1 && tensors.contains("");
  Require(named || !single, path, " holds one unnamed array; feed it as NAME=", path);
  Require(!named || single, path, " names its own tensors; feed it without '", given_name, "='");
  for (auto& [name, tensor] : tensors) {
    const std::string input = named ? given_name : name;
    Require(merged.emplace(input, std::move(tensor)).second, "the feed '", input, "' is in ", path,
            " and in an earlier file");
  }
}

// The sets of tensors that the request gives, by step. Files give one set, which may be empty.
std::vector<Stored> GivenFeeds(const Request& request, int rank) {
  std::vector<Stored> steps(1);
  for (const std::string& flag : request.feeds) ReadFeedFile(ForRank(flag, rank), steps[0]);
  if (request.batches.empty()) return steps;
  const std::vector<Attrs>& batches = request.batches[rank % request.batches.size()];
  steps.resize(std::max<size_t>(batches.size(), 1));
  for (size_t step = 0; step < batches.size(); ++step) {
    for (const auto& [name, tensor] : batches[step]) steps[step].emplace(name, io::StoredTensor{tensor.AsTensor()});
  }
  return steps;
}

// An import may have built an input's value into the program.
void RequireFixedValues(Program program, const Attrs& feeds) {
  for (const Op input : InputsOf(program)) {
    const auto name = input.get<std::string>("name");
    Require(!input.has("fixed") || !feeds.has(name.c_str()) || feeds.attr(name) == input.attr("fixed"),
            "the model was imported for another value of the input '", name, "'; import it again with this feed");
  }
}

Attrs TakeForInputs(Program program, const Stored& stored, std::vector<std::string>& input_names) {
  Attrs feeds;
  for (const Op input : InputsOf(program)) {
    const std::string& name = input_names.emplace_back(input.get<std::string>("name"));
    const auto found = stored.find(name);
    if (found == stored.end()) continue;
    const DType dtype = input.result().dtype();
    feeds.set(name, core::InContext([&] { return Str("cannot feed '", name, "'"); },
                                    [&] { return io::ConvertStored(found->second, dtype); }));
    if (found->second.tensor.dtype() == dtype || (found->second.was_uint16 && dtype == DType::kBF16)) continue;
    TANDEM_LOG(TDM_LOG_WARNING, "Converted the feed '", name, "' from ", found->second.tensor.dtype(), " to ", dtype);
  }
  return feeds;
}

void RequireEqualRows(const Attrs& feeds) {
  std::string first;
  for (const auto& [name, attr] : feeds) {
    const Shape shape = attr.AsTensor().shape();
    if (shape.empty()) continue;
    if (first.empty()) first = name;
    const int64_t rows = feeds.attr(first).AsTensor().shape()[0];
    Require(shape[0] > 0, "cannot take batches from the feed '", name, "', which has no rows");
    Require(shape[0] == rows, "cannot take batches: the feed '", first, "' has ", rows, " rows, but '", name, "' has ",
            shape[0]);
  }
}

Tensor WrappedRows(const Tensor& all, int64_t step, int64_t count) {
  Type type = all.type();
  const int64_t rows = std::exchange(type.shape[0], count);
  const Tensor batch(type);
  const int64_t row_bytes = all.bytes() / rows;
  const auto first = static_cast<int64_t>(static_cast<__int128>(step) * count % rows);
  for (int64_t row = 0; row < count && row_bytes > 0; ++row) {
    std::memcpy(static_cast<char*>(batch.raw()) + row * row_bytes,
                static_cast<char*>(all.raw()) + (first + row) % rows * row_bytes, row_bytes);
  }
  return batch;
}

// Cuts each dimension short, or makes it longer by starting over.
Tensor Resized(const Tensor& tensor, const Shape& shape) {
  const Shape& old = tensor.shape();
  if (shape == old) return tensor;
  Require(shape.size() == old.size() && tensor.elements() > 0, "a feed of shape ", old, " cannot become ", shape);
  const Tensor resized(Type{tensor.dtype(), shape});
  const int64_t size = SizeOf(tensor.dtype());
  const Shape strides = DenseStrides(old);
  for (int64_t i = 0, count = resized.elements(); i < count; ++i) {
    int64_t source = 0;
    for (int64_t axis = std::ssize(shape), rest = i; axis-- > 0; rest /= shape[axis]) {
      source += rest % shape[axis] % old[axis] * strides[axis];
    }
    std::memcpy(static_cast<char*>(resized.raw()) + i * size, static_cast<char*>(tensor.raw()) + source * size, size);
  }
  return resized;
}

}  // namespace

std::pair<std::string, std::string> SplitFeed(const std::string& flag) {
  std::error_code ignored;
  const size_t equals = std::filesystem::exists(ForRank(flag, 0), ignored) ? std::string::npos : flag.find('=');
  if (equals == std::string::npos) return {"", flag};
  return {flag.substr(0, equals), flag.substr(equals + 1)};
}

Feeds::Feeds(const Job& job, int rank, const LoadedModel& model)
    : own_(job.request.feeds.empty() && job.request.batches.empty() ? model.batch : nullptr),
      shapes_(job.feed_shapes),
      batch_(job.request.batch),
      first_step_(job.first_step),
      resumed_step_(job.resumed_step) {
  const std::vector<Stored> steps = GivenFeeds(job.request, rank);
  std::vector<std::string> inputs;
  startup_ = TakeForInputs(model.module.startup(), steps[0], inputs);
  for (const Stored& stored : steps) {
    RequireFixedValues(model.module.main(), main_.emplace_back(TakeForInputs(model.module.main(), stored, inputs)));
  }
  // Where ranks have programs of their own, another rank may have an input that this one lacks.
  const bool warns = !job.is_prepared && (job.world_size == 1 || !IsWrittenPerRank(model.module));
  for (const auto& [name, unused] : steps[0]) {
    if (!warns || std::ranges::count(inputs, name) > 0) continue;
    TANDEM_LOG(TDM_LOG_WARNING, "Ignoring the feed '", name, "', which is not an input of the model",
               core::Suggest(name, inputs));
  }
  if (!startup_.has(kRandomState)) startup_.set(kRandomState, Tensor::Of<int64_t>({2}, {job.seed, 0}));
  if (batch_ > 0) RequireEqualRows(main_[0]);
}

Attrs Feeds::ForStep(int64_t step) const {
  Attrs feeds = AsGiven(step);
  for (const auto& [name, shape] : shapes_) {
    if (feeds.has(name.c_str())) feeds.set(name, Resized(feeds.attr(name).AsTensor(), shape.As<Shape>()));
  }
  return feeds;
}

Attrs Feeds::AsGiven(int64_t step) const {
  step += resumed_step_;
  if (own_) return own_(first_step_ + step);
  if (batch_ == 0) return main_[step % std::ssize(main_)];
  Attrs feeds;
  for (const auto& [name, attr] : main_[0]) {
    const Tensor all = attr.AsTensor();
    feeds.set(name, all.shape().empty() ? all : WrappedRows(all, first_step_ + step, batch_));
  }
  return feeds;
}

Attrs DescribeFeeds(const Job& job, int rank) {
  const std::vector<Stored> steps = GivenFeeds(job.request, rank);
  Attrs shapes;
  Attrs unchanging;
  for (const auto& [name, stored] : steps[0]) {
    if (!stored.refusal.empty()) continue;
    Shape shape = stored.tensor.shape();
    if (job.request.batch > 0 && !shape.empty()) {
      shape[0] = job.request.batch;
    } else if (steps.size() == 1) {
      unchanging.set(name, stored.tensor);
    }
    shapes.set(name, shape);
  }
  for (const auto& [name, shape] : job.feed_shapes) {
    shapes.set(name, shape);
    unchanging.set(name, {});
  }
  return {{"feed_shapes", shapes}, {"feeds", unchanging}};
}

Attrs ShapesOf(const Attrs& tensors) {
  Attrs shapes;
  for (const auto& [name, tensor] : tensors) shapes.set(name, tensor.AsTensor().shape());
  return shapes;
}

}  // namespace tandem::harness
