#include "plugins/models/language_model.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>

namespace tandem::zoo {
namespace {

Sizes NamedSizes(const std::string& name) {
  if (name.empty() || name == "tiny") return {2, 64, 4, 32, 256, 8, 0};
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
  if (const auto positions = options.get<int64_t>("positions", 0); positions != 0) {
    sizes.positions = CountOption(options, "positions");
    if (options.get<int64_t>("sequence") == 0) sizes.sequence = std::min(sizes.sequence, positions);
    Require(sizes.sequence <= positions, "the 'sequence' ", sizes.sequence, " is longer than the ", positions,
            " 'positions'");
  }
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

bool IsTied(const Attrs& options, bool by_default) {
  const auto tied = options.get<std::string>("tied");
  Require(tied.empty() || tied == "true" || tied == "false", "the option 'tied' must be true or false, not '", tied,
          "'");
  return tied.empty() ? by_default : tied == "true";
}

std::optional<Text> OpenText(const Attrs& options, const Sizes& sizes) {
  const auto path = options.get<std::string>("text");
  return path.empty() ? std::nullopt : std::make_optional<Text>(path, sizes);
}

}  // namespace

std::vector<Option> WithLanguageOptions(std::vector<Option> own) {
  own.insert(own.begin(),
             {{"size", "",
               "tiny, small or distilgpt2. It settles each count that is left at 0. By default the checkpoint's config "
               "does, or else tiny."},
              {"text", "", "A file whose bytes are the tokens. Without one, they are made up."},
              {"layers", 0, "The number of blocks."},
              {"width", 0, "The width of the residual stream."},
              {"heads", 0, "The number of attention heads."},
              {"sequence", 0, "The tokens in a row of the batch."},
              {"vocabulary", 0, "The number of different tokens."},
              {"batch", 0, "The rows in a step of the model's own data, over all ranks."},
              {"epsilon", 0.0, "What the norms add to the variance. 0 is 1e-5."},
              {"tied", "", "Whether the embeddings also give the logits: true or false. By default gpt's do."},
              {"plain_ops", false, "Whether attention, norms and GELU are spelt out in plain ops."},
              {"sequence_parallel", false, "Whether tp also splits the residual stream's sequence."}});
  return WithNetworkOptions(std::move(own));
}

Attrs WithCheckpointConfig(const Architecture& architecture, const Attrs& config, Attrs options) {
  if (config.empty()) return options;
  if (const auto size = options.get<std::string>("size"); !size.empty()) {
    const Sizes named = NamedSizes(size);
    for (const auto& [name, count] : {std::pair("layers", named.layers),
                                      {"width", named.width},
                                      {"heads", named.heads},
                                      {"vocabulary", named.vocabulary}}) {
      options.set(name, CountOption(options, name, count));
    }
  }
  return architecture.Apply(config, options);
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

Transformer::Transformer(const Attrs& options, const Module& module, bool is_tied_by_default)
    : Network(options, module),
      sizes(ReadSizes(options)),
      epsilon(PositiveOption(options, "epsilon", 1e-5)),
      is_tied(IsTied(options, is_tied_by_default)),
      layers(options.get<bool>("plain_ops"), epsilon),
      tokens(SplitContext(Input("tokens", DType::kI64, {sizes.sequence}))),
      labels(SplitContext(Input("labels", DType::kI64, {sizes.sequence}))),
      sequence_parallel_(options.get<bool>("sequence_parallel") && has_axis("tp")),
      has_odd_sizes_(options.get<bool>("odd_sizes")) {
  // A bad file is refused before anything is launched.
  OpenText(options, sizes);
}

Value Transformer::OutputWeight(Value embeddings, const Initializer& initializer) const {
  constexpr const char* kName = "lm_head.weight";
  if (!is_tied) return Weight(kName, {Tp(sizes.vocabulary), sizes.width}, initializer);
  main()
      .module()
      .FindVariable(embeddings.producer().get<std::string>("name"))
      .set("aliases", std::vector<std::string>{kName});
  return embeddings;
}

void Transformer::RecordConfig(const Architecture& architecture, Attrs own) const {
  // Those sizes would be made odd a second time when the checkpoint is loaded.
  if (has_odd_sizes_) return;
  for (const auto& [name, value] : Attrs{{"layers", sizes.layers},
                                         {"width", sizes.width},
                                         {"heads", sizes.heads},
                                         {"vocabulary", sizes.vocabulary},
                                         {"epsilon", epsilon},
                                         {"tied", is_tied}}) {
    own.set(name, value);
  }
  main().module().set("config", architecture.ConfigOf(own));
}

Value Transformer::Residual(Value x) const {
  return sequence_parallel_ ? SplitContext(Shard(x, {"batch", "tp", "_"})) : x;
}

Value Transformer::Inner(Value x, int axis) const {
  if (!sequence_parallel_) return x;
  std::vector<std::string> axes(x.rank(), "_");
  axes[0] = "batch";
  axes[axis] = "tp";
  return SplitContext(Shard(x, axes));
}

}  // namespace tandem::zoo
