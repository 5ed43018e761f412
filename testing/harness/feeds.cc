#include "testing/harness/feeds.h"

#include <filesystem>

#include "core/base/context.h"
#include "core/base/suggest.h"
#include "io/tensor_file.h"
#include "tandem/ops/random.h"

namespace tandem::harness {
namespace {

using Stored = std::map<std::string, io::StoredTensor>;

// `flag` is FILE or NAME=FILE.npy.
void ReadFeedFile(const std::string& flag, Stored& merged) {
  std::error_code ignored;
  const size_t equals = std::filesystem::exists(flag, ignored) ? std::string::npos : flag.find('=');
  const bool named = equals != std::string::npos;
  const std::string path = named ? flag.substr(equals + 1) : flag;
  Stored tensors = io::ReadTensorFile(path).tensors;
  const bool single = tensors.size() == 1 && tensors.contains("");
  Require(named || !single, path, " holds one unnamed array; feed it as NAME=", path);
  Require(!named || single, path, " names its own tensors; feed it without '", flag.substr(0, equals + 1), "'");
  for (auto& [name, tensor] : tensors) {
    const std::string input = named ? flag.substr(0, equals) : name;
    Require(merged.emplace(input, std::move(tensor)).second, "the feed '", input, "' is in ", path,
            " and in an earlier file");
  }
}

Stored ReadFeedFiles(const Job& job, int rank) {
  Stored stored;
  for (const std::string& flag : job.options.feeds) ReadFeedFile(ForRank(flag, rank), stored);
  return stored;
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

}  // namespace

Feeds::Feeds(const Job& job, int rank, const LoadedModel& model)
    : own_(job.options.feeds.empty() ? model.batch : nullptr), batch_(job.options.batch), first_step_(job.first_step) {
  const Stored stored = ReadFeedFiles(job, rank);
  std::vector<std::string> inputs;
  main_ = TakeForInputs(model.module.main(), stored, inputs);
  RequireFixedValues(model.module.main(), main_);
  startup_ = TakeForInputs(model.module.startup(), stored, inputs);
  for (const auto& [name, unused] : stored) {
    if (main_.has(name.c_str()) || startup_.has(name.c_str())) continue;
    if (job.world_size > 1 && IsWrittenPerRank(model.module)) break;  // Another rank may have that input.
    TANDEM_LOG(TDM_LOG_WARNING, "Ignoring the feed '", name, "', which is not an input of the model",
               core::Suggest(name, inputs));
  }
  if (!startup_.has(kRandomState)) startup_.set(kRandomState, Tensor::Of<int64_t>({2}, {job.seed, 0}));
  if (batch_ > 0) RequireEqualRows(main_);
}

Attrs Feeds::ForStep(int64_t step) const {
  if (own_) return own_(first_step_ + step);
  if (batch_ == 0) return main_;
  Attrs feeds;
  for (const auto& [name, attr] : main_) {
    const Tensor all = attr.AsTensor();
    feeds.set(name, all.shape().empty() ? all : WrappedRows(all, first_step_ + step, batch_));
  }
  return feeds;
}

Attrs DescribeFeedFiles(const Job& job, int rank) {
  Attrs shapes;
  Attrs unchanging;
  for (const auto& [name, stored] : ReadFeedFiles(job, rank)) {
    Shape shape = stored.tensor.shape();
    if (job.options.batch > 0 && !shape.empty()) {
      shape[0] = job.options.batch;
    } else {
      unchanging.set(name, stored.tensor);
    }
    shapes.set(name, shape);
  }
  return {{"feed_shapes", shapes}, {"feeds", unchanging}};
}

Attrs ShapesOf(const Attrs& tensors) {
  Attrs shapes;
  for (const auto& [name, tensor] : tensors) shapes.set(name, tensor.AsTensor().shape());
  return shapes;
}

}  // namespace tandem::harness
