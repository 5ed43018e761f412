#include "plugins/models/language_model.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>

namespace tandem::zoo {
namespace {

Sizes NamedSizes(const std::string& name) {
  if (name == "tiny") return {2, 64, 4, 32, 256, 8, 0};
  if (name == "small") return {4, 256, 4, 128, 256, 16, 0};
  Require(name == "distilgpt2", "unknown size '", name, "'; use tiny, small or distilgpt2");
  return {6, 768, 12, 128, 50257, 4, 1024};
}

Sizes ReadSizes(const Attrs& options) {
  const Sizes named = NamedSizes(options.get<std::string>("size"));
  Sizes sizes{CountOption(options, "layers", named.layers),
              CountOption(options, "width", named.width),
              CountOption(options, "heads", named.heads),
              SizeOption(options, "sequence", named.sequence),
              CountOption(options, "vocabulary", named.vocabulary),
              CountOption(options, "batch", named.batch),
              named.positions};
  sizes.positions = std::max(sizes.positions, sizes.sequence);
  Require(sizes.width % sizes.heads == 0, "the 'width' ", sizes.width, " must be a multiple of the ", sizes.heads,
          " 'heads'");
  if (options.get<bool>("odd_sizes")) {
    // Rotary positions need heads of an even width. The batch shrinks, since the sequence has grown.
    sizes.width += 2 * sizes.heads;
    sizes.vocabulary = (sizes.vocabulary + 746) | 1;
    sizes.batch = (sizes.batch / 2) | 1;
  }
  return sizes;
}

// A file whose bytes are the tokens. Only the parts that are asked for are read.
class Text {
 public:
  Text(std::string path, const Sizes& sizes) : path_(std::move(path)), length_(sizes.sequence + 1) {
    Require(sizes.vocabulary >= 256, "a 'text' needs a 'vocabulary' of at least 256, not ", sizes.vocabulary);
    std::error_code error;
    bytes_ = static_cast<int64_t>(std::filesystem::file_size(path_, error));
    if (error) {
      Fail(error == std::errc::no_such_file_or_directory ? Code::kNotFound : Code::kInvalidArgument,
           "cannot read the text '", path_, "': ", error.message(), "; give text= the path of a regular file");
    }
    Require(bytes_ >= length_, "the text '", path_, "' has ", bytes_, " bytes, but a sequence of ", sizes.sequence,
            " needs ", length_, "; use a longer file or a shorter 'sequence'");
    file_.open(path_, std::ios::binary);
    Require(file_.is_open(), "cannot open the text '", path_, "'; check its permissions");
  }

  std::vector<int64_t> DrawPassage(std::mt19937_64& generator) {
    std::vector<unsigned char> bytes(length_);
    file_.seekg(static_cast<std::streamoff>(generator() % (bytes_ - length_ + 1)));
    file_.read(reinterpret_cast<char*>(bytes.data()), length_);
    Require(file_.good(), "the text '", path_, "' could not be read to its end; did it change?");
    return {bytes.begin(), bytes.end()};
  }

 private:
  std::string path_;
  int64_t length_;
  int64_t bytes_;
  std::ifstream file_;
};

// There is something to learn: low tokens are the commonest, and half of the time a token is the last one plus 1.
std::vector<int64_t> MakeUpPassage(const Sizes& sizes, std::mt19937_64& generator) {
  std::vector<int64_t> passage;
  while (std::ssize(passage) <= sizes.sequence) {
    const double unit = DrawUnit(generator);
    const bool counts_on = generator() % 2 == 0 && !passage.empty();
    passage.push_back(counts_on ? (passage.back() + 1) % sizes.vocabulary
                                : static_cast<int64_t>(unit * unit * unit * sizes.vocabulary));
  }
  return passage;
}

std::optional<Text> OpenText(const Attrs& options, const Sizes& sizes) {
  const auto path = options.get<std::string>("text");
  return path.empty() ? std::nullopt : std::make_optional<Text>(path, sizes);
}

}  // namespace

std::vector<Option> WithLanguageOptions(std::vector<Option> own) {
  own.insert(own.begin(), {{"size", "tiny", "tiny, small or distilgpt2. It settles each count that is left at 0."},
                           {"text", "", "A file whose bytes are the tokens. Without one, they are made up."},
                           {"layers", 0, "The number of blocks."},
                           {"width", 0, "The width of the residual stream."},
                           {"heads", 0, "The number of attention heads."},
                           {"sequence", 0, "The tokens in a row of the batch."},
                           {"vocabulary", 0, "The number of different tokens."},
                           {"batch", 0, "The rows in a step of the model's own data, over all ranks."},
                           {"plain_ops", false, "Whether attention, norms and GELU are spelt out in plain ops."},
                           {"sequence_parallel", false, "Whether tp also splits the residual stream's sequence."}});
  return WithNetworkOptions(std::move(own));
}

Attrs ReadTokens(const Attrs& options, int64_t seed, int64_t step) {
  const Sizes sizes = ReadSizes(options);
  std::optional<Text> text = OpenText(options, sizes);
  std::mt19937_64 generator = BatchGenerator(seed, step);
  const Tensor tokens = NewFeed({DType::kI64, {sizes.batch, sizes.sequence}});
  const Tensor labels = NewFeed(tokens.type());
  for (int64_t row = 0; row < sizes.batch; ++row) {
    const std::vector<int64_t> passage = text ? text->DrawPassage(generator) : MakeUpPassage(sizes, generator);
    std::copy(passage.begin(), passage.end() - 1, tokens.data<int64_t>() + row * sizes.sequence);
    std::copy(passage.begin() + 1, passage.end(), labels.data<int64_t>() + row * sizes.sequence);
  }
  return {{"tokens", tokens}, {"labels", labels}};
}

Transformer::Transformer(const Attrs& options, const Module& module)
    : Network(options, module),
      sizes(ReadSizes(options)),
      layers(options.get<bool>("plain_ops")),
      tokens(Input("tokens", DType::kI64, {sizes.sequence})),
      labels(Input("labels", DType::kI64, {sizes.sequence})),
      sequence_parallel_(options.get<bool>("sequence_parallel") && has_axis("tp")) {
  // A bad file is refused before anything is launched.
  OpenText(options, sizes);
}

Value Transformer::Residual(Value x) const { return sequence_parallel_ ? Shard(x, {"dp", "tp", "_"}) : x; }

Value Transformer::Inner(Value x, int axis) const {
  if (!sequence_parallel_) return x;
  std::vector<std::string> axes(x.rank(), "_");
  axes[0] = "dp";
  axes[axis] = "tp";
  return Shard(x, axes);
}

}  // namespace tandem::zoo
