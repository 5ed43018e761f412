// Direct convolution, for f32 with enough channels to fill a vector. Each of the three ops is a matrix product that has
// channels as its columns, and finds the elements of the windows by their offsets in a padded image:
//
//   output[window, out]            = image[window, (in, tap)] x weights[(in, tap), out]
//   weights[(in, tap), out]        = image[(in, tap), window] x output[window, out]
//   image[window + tap, in]       += output[window, out]      x weights[out, in], for each tap
//
// A task transposes the right operand's part on the way in, and the result's on the way out. How the sums are cut
// depends only on the shapes, so the results are the same on any number of threads.
#include <algorithm>
#include <vector>

#include "ops/common/tasks.h"
#include "ops/convolution/convolution.h"
#include "ops/convolution/direct_loops.h"
#include "ops/convolution/planes.h"

namespace tandem {
namespace {

using direct::kLineElements;
using direct::kMostDepth;
using direct::kWidth;

// The sums of this many rows stay in the second-level cache.
constexpr int64_t kMostRows = 576;

struct Span {
  int64_t begin;
  int64_t size;
};

// `length` items in pieces of about equal size, none longer than `most`, which is a multiple of `multiple`.
class Cut {
 public:
  Cut(int64_t length, int64_t most, int64_t multiple = 1)
      : length_(length), step_(DivideRoundingUp(length, DivideRoundingUp(length, most) * multiple) * multiple) {}

  int64_t count() const { return DivideRoundingUp(length_, step_); }
  int64_t longest() const { return step_; }
  Span operator[](int64_t piece) const { return {piece * step_, std::min(step_, length_ - piece * step_)}; }

 private:
  int64_t length_;
  int64_t step_;
};

// Calls visit(outer, inner, done, count) for each run of `span` among items that are numbered outer * length + inner.
// `done` items of the span come before the run.
template <class Visit>
void ForEachRun(Span span, int64_t length, const Visit& visit) {
  int64_t outer = span.begin / length;
  for (int64_t inner = span.begin % length, done = 0; done < span.size; ++outer, inner = 0) {
    const int64_t count = std::min(length - inner, span.size - done);
    visit(outer, inner, done, count);
    done += count;
  }
}

// Writes the offsets of the items of `span`, where `pattern` repeats every `stride`.
void ListOffsets(Span span, const std::vector<int64_t>& pattern, int64_t stride, int64_t* offsets) {
  ForEachRun(span, std::ssize(pattern), [&](int64_t outer, int64_t inner, int64_t done, int64_t count) {
    for (int64_t i = 0; i < count; ++i) offsets[done + i] = outer * stride + pattern[inner + i];
  });
}

// The elements of a plane, rounded up to an odd number of cache lines. Planes so far apart do not evict each other.
int64_t PlaneStride(int64_t elements) { return (DivideRoundingUp(elements, kLineElements) | 1) * kLineElements; }

// Copies the planes of a tensor to `padded`, PlaneStride apart.
void PadPlanes(const Launch& launch, const PaddedPlane& plane, int64_t count, const float* plain, float* padded) {
  ParallelRanges(launch, count, ItemsPerTask(plane.size), [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      plane.Pad(plain + i * plane.plain_size(), 0.0f, padded + i * PlaneStride(plane.size));
    }
  });
}

// Up to kWidth channels of one group, which are a task's columns.
struct Channels {
  int64_t group;
  // Counts from the group's first.
  int64_t first;
  int64_t count;
};

class ChannelBlocks {
 public:
  ChannelBlocks(int64_t groups, int64_t channels) : groups_(groups), cut_(channels, kWidth, kLineElements) {}

  int64_t count() const { return groups_ * cut_.count(); }
  Channels operator[](int64_t block) const {
    const Span span = cut_[block % cut_.count()];
    return {block / cut_.count(), span.begin, span.size};
  }

 private:
  int64_t groups_;
  Cut cut_;
};

// The output or the weights, as a matrix with a row for each channel of the output. The output's rows come in a run for
// each image.
struct ByChannel {
  // These two move the columns of `span`, of the `count` rows at `rows`, to or from a transposed block.
  void ToBlock(const float* rows, int64_t count, Span span, float* block) const {
    if (count < kWidth) std::fill_n(block, span.size * kWidth, 0.0f);
    ForEachRun(span, run, [&](int64_t outer, int64_t inner, int64_t done, int64_t length) {
      direct::Transpose(count, length, rows + outer * run_stride + inner, run, block + done * kWidth, kWidth);
    });
  }
  void FromBlock(const float* block, int64_t count, Span span, float* rows) const {
    ForEachRun(span, run, [&](int64_t outer, int64_t inner, int64_t done, int64_t length) {
      direct::Transpose(length, count, block + done * kWidth, kWidth, rows + outer * run_stride + inner, run);
    });
  }
  // Has the next product fetch those columns.
  void Prefetch(const float* rows, int64_t count, Span span, direct::Lookahead& lookahead) const {
    ForEachRun(span, run, [&](int64_t outer, int64_t inner, int64_t, int64_t length) {
      lookahead.Add(rows + outer * run_stride + inner, count, length, run);
    });
  }

  int64_t run;
  int64_t run_stride;
};

// The windows of all images, or the taps of all of a group's channels. Of the two, one gives a product's rows, and the
// other is summed over.
struct Side {
  int64_t length;
  // Where its items lie in the padded images.
  std::vector<int64_t> pattern;
  int64_t pattern_stride;
  // The tensor that has it as its columns.
  ByChannel tensor;
};

// `convolution` and `convolution_weight_grad`, which both read the image's windows.
class WindowReader {
 public:
  WindowReader(const Geometry& shape, int threads)
      : shape_(shape),
        plane_(shape.axes),
        kept_(shape.sought == Sought::kOutput ? WindowSide() : TapSide()),
        summed_(shape.sought == Sought::kOutput ? TapSide() : WindowSide()),
        blocks_(shape.groups, shape.out_channels),
        parts_(CutSums()),
        rows_(CutRows(threads)) {}

  int64_t workspace_elements(int threads) const { return ScratchStart(threads); }

  void operator()(const Launch& launch) const {
    float* workspace = launch.workspace<float>();
    float* later_parts = workspace + PartsStart();
    PadPlanes(launch, plane_, PlaneCount(), launch.operand<float>(0), workspace);
    launch.ParallelFor(parts_.count() * rows_.count() * blocks_.count(), [&](int64_t task, int thread) {
      const int64_t part = task / blocks_.count() / rows_.count();
      RunTask(blocks_[task % blocks_.count()], rows_[task / blocks_.count() % rows_.count()], parts_[part], workspace,
              launch.operand<float>(1), part == 0 ? launch.result<float>() : later_parts + (part - 1) * ResultSize(),
              workspace + ScratchStart(thread));
    });
    if (parts_.count() == 1) return;
    ParallelRanges(launch, ResultSize(), ItemsPerTask(parts_.count()), [&](int64_t begin, int64_t end, int) {
      float* total = launch.result<float>();
      for (int64_t part = 1; part < parts_.count(); ++part) {
        const float* addend = later_parts + (part - 1) * ResultSize();
        for (int64_t i = begin; i < end; ++i) total[i] += addend[i];
      }
    });
  }

 private:
  Side WindowSide() const {
    const int64_t windows = std::ssize(plane_.windows);
    return {shape_.batch * windows,
            plane_.windows,
            shape_.groups * GroupStride(),
            {windows, shape_.groups * shape_.out_channels * windows}};
  }
  Side TapSide() const {
    const int64_t length = shape_.in_channels * std::ssize(plane_.taps);
    return {length, plane_.taps, PlaneStride(plane_.size), {length, 0}};
  }

  // A few weights make too few tasks, so their sums over the windows are cut into parts, which are added up in order.
  Cut CutSums() const {
    constexpr int64_t kWantedTasks = 32;
    constexpr int64_t kShortestPart = 1024;
    if (shape_.sought == Sought::kOutput) return {summed_.length, summed_.length};
    const int64_t parts = DivideRoundingUp(kWantedTasks, blocks_.count() * DivideRoundingUp(kept_.length, kMostRows));
    return {summed_.length, std::max(kShortestPart, DivideRoundingUp(summed_.length, parts))};
  }

  // Each task transposes the right operand anew, so the rows are cut no finer than the threads need.
  Cut CutRows(int threads) const {
    const int64_t pieces = DivideRoundingUp(threads, blocks_.count() * parts_.count());
    const int64_t tiles = DivideRoundingUp(kept_.length, pieces * direct::kRowMultiple);
    return {kept_.length, std::min(kMostRows, tiles * direct::kRowMultiple), direct::kRowMultiple};
  }

  int64_t GroupStride() const { return shape_.in_channels * PlaneStride(plane_.size); }
  int64_t PlaneCount() const { return shape_.batch * shape_.groups * shape_.in_channels; }
  int64_t ResultSize() const { return shape_.groups * shape_.out_channels * kept_.length; }
  // The workspace has the padded images, then the parts after the first, and then each thread's scratch.
  int64_t PartsStart() const { return PlaneCount() * PlaneStride(plane_.size); }
  int64_t ScratchStart(int thread) const {
    const int64_t parts = DivideRoundingUp((parts_.count() - 1) * ResultSize(), kLineElements) * kLineElements;
    return PartsStart() + parts + thread * (kMostDepth + rows_.longest()) * kWidth;
  }

  void RunTask(Channels channels, Span rows, Span part, const float* images, const float* right, float* result,
               float* scratch) const {
    const int64_t first_channel = channels.group * shape_.out_channels + channels.first;
    right += first_channel * summed_.tensor.run;
    result += first_channel * kept_.tensor.run;
    float* sums = scratch + kMostDepth * kWidth;
    direct::Lookahead lookahead;
    int64_t row_offsets[kMostRows];
    int64_t depth_offsets[kMostDepth];
    ListOffsets(rows, kept_.pattern, kept_.pattern_stride, row_offsets);
    const Cut steps(part.size, kMostDepth);
    for (int64_t step = 0; step < steps.count(); ++step) {
      const Span depth{part.begin + steps[step].begin, steps[step].size};
      ListOffsets(depth, summed_.pattern, summed_.pattern_stride, depth_offsets);
      summed_.tensor.ToBlock(right, channels.count, depth, scratch);
      lookahead.Clear();
      if (step + 1 < steps.count()) {
        summed_.tensor.Prefetch(right, channels.count, {depth.begin + depth.size, steps[step + 1].size}, lookahead);
      } else {
        kept_.tensor.Prefetch(result, channels.count, rows, lookahead);
      }
      direct::Multiply({.rows = rows.size,
                        .columns = channels.count,
                        .depth = depth.size,
                        .a = images + channels.group * GroupStride(),
                        .a_rows = row_offsets,
                        .a_columns = depth_offsets,
                        .b = scratch,
                        .c = sums,
                        .c_rows = nullptr,
                        .accumulates = step > 0},
                       lookahead);
    }
    kept_.tensor.FromBlock(sums, channels.count, rows, result);
  }

  Geometry shape_;
  PaddedPlane plane_;
  Side kept_;
  Side summed_;
  ChannelBlocks blocks_;
  Cut parts_;
  Cut rows_;
};

// `convolution_input_grad`, which adds to the image's windows. A task owns some channels of some images, and sums them
// up padded, with the channels last.
class WindowWriter {
 public:
  WindowWriter(const Geometry& shape, int threads)
      : shape_(shape),
        plane_(shape.axes),
        output_plane_({{.length = std::ssize(plane_.windows), .size = 1}}),
        taps_(std::ssize(plane_.taps)),
        blocks_(shape.groups, shape.in_channels),
        images_(CutImages(threads)),
        steps_(shape.out_channels, std::clamp(kMostWeights / (taps_ * kWidth), kLineElements, kMostDepth)) {}

  int64_t workspace_elements(int threads) const { return ScratchStart(threads); }

  void operator()(const Launch& launch) const {
    float* workspace = launch.workspace<float>();
    PadPlanes(launch, output_plane_, PlaneCount(), launch.operand<float>(1), workspace);
    launch.ParallelFor(images_.count() * blocks_.count(), [&](int64_t task, int thread) {
      const Channels channels = blocks_[task % blocks_.count()];
      const Span images = images_[task / blocks_.count()];
      float* block = workspace + ScratchStart(thread);
      float* sums = block + BlockSize();
      std::fill_n(sums, images.size * plane_.size * kWidth, 0.0f);
      direct::Lookahead lookahead;
      for (int64_t step = 0; step < steps_.count(); ++step) {
        TransposeWeights(launch.operand<float>(0), channels, steps_[step], block);
        lookahead.Clear();
        if (step + 1 < steps_.count()) {
          lookahead.Add(launch.operand<float>(0) + WeightOffset(channels, steps_[step + 1].begin),
                        steps_[step + 1].size, channels.count * taps_, shape_.in_channels * taps_);
        } else {
          lookahead.Add(launch.result<float>() + ImageOffset(channels, images.begin), images.size,
                        channels.count * plane_.plain_size(), shape_.groups * shape_.in_channels * plane_.plain_size());
        }
        AddProducts(workspace, channels, images, steps_[step], block, sums, lookahead);
      }
      WriteImages(sums, channels, images, launch.result<float>());
    });
  }

 private:
  // The weights of one step, for all taps, stay in the second-level cache.
  static constexpr int64_t kMostWeights = 48 << 10;
  // The sums of this many windows stay near the first-level cache from one tap to the next.
  static constexpr int64_t kWindowsAtOnce = 96;

  Cut CutImages(int threads) const {
    const int64_t per_thread = DivideRoundingUp(shape_.batch, DivideRoundingUp(threads, blocks_.count()));
    return {shape_.batch, std::min(per_thread, DivideRoundingUp(kMostRows, output_plane_.size))};
  }

  int64_t PlaneCount() const { return shape_.batch * shape_.groups * shape_.out_channels; }
  int64_t WeightOffset(Channels channels, int64_t output) const {
    return ((channels.group * shape_.out_channels + output) * shape_.in_channels + channels.first) * taps_;
  }
  int64_t ImageOffset(Channels channels, int64_t image) const {
    return ((image * shape_.groups + channels.group) * shape_.in_channels + channels.first) * plane_.plain_size();
  }
  int64_t BlockSize() const { return taps_ * steps_.longest() * kWidth; }
  // The workspace has a copy of the output, and then each thread's block of weights and its sums.
  int64_t ScratchStart(int thread) const {
    return PlaneCount() * PlaneStride(output_plane_.size) +
           thread * (BlockSize() + images_.longest() * plane_.size * kWidth);
  }

  // `block` gets [taps, outputs, kWidth].
  void TransposeWeights(const float* weights, Channels channels, Span outputs, float* block) const {
    if (channels.count < kWidth) std::fill_n(block, BlockSize(), 0.0f);
    for (int64_t i = 0; i < outputs.size; ++i) {
      direct::Transpose(channels.count, taps_, weights + WeightOffset(channels, outputs.begin + i), taps_,
                        block + i * kWidth, outputs.size * kWidth);
    }
  }

  void AddProducts(const float* output, Channels channels, Span images, Span outputs, const float* block, float* sums,
                   direct::Lookahead& lookahead) const {
    const int64_t stride = PlaneStride(output_plane_.size);
    const int64_t image_stride = shape_.groups * shape_.out_channels * stride;
    int64_t depth_offsets[kMostDepth];
    for (int64_t i = 0; i < outputs.size; ++i) depth_offsets[i] = (outputs.begin + i) * stride;
    const int64_t windows = images.size * output_plane_.size;
    for (int64_t first = 0; first < windows; first += kWindowsAtOnce) {
      const Span rows{first, std::min(kWindowsAtOnce, windows - first)};
      int64_t in_output[kWindowsAtOnce];
      int64_t in_sums[kWindowsAtOnce];
      ListOffsets(rows, output_plane_.windows, image_stride, in_output);
      ListOffsets(rows, plane_.windows, plane_.size, in_sums);
      // From the last tap to the first, an element gets its terms in the order of their windows, wherever `rows` ends.
      for (int64_t tap = taps_ - 1; tap >= 0; --tap) {
        direct::Multiply({.rows = rows.size,
                          .columns = channels.count,
                          .depth = outputs.size,
                          .a = output + images.begin * image_stride + channels.group * shape_.out_channels * stride,
                          .a_rows = in_output,
                          .a_columns = depth_offsets,
                          .b = block + tap * outputs.size * kWidth,
                          .c = sums + plane_.taps[tap] * kWidth,
                          .c_rows = in_sums,
                          .accumulates = true},
                         lookahead);
      }
    }
  }

  void WriteImages(const float* sums, Channels channels, Span images, float* result) const {
    for (int64_t i = 0; i < images.size; ++i, sums += plane_.size * kWidth) {
      float* to = result + ImageOffset(channels, images.begin + i);
      for (const int64_t row : plane_.rows) {
        direct::Transpose(plane_.row_length, channels.count, sums + row * kWidth, kWidth, to, plane_.plain_size());
        to += plane_.row_length;
      }
    }
  }

  Geometry shape_;
  PaddedPlane plane_;
  PaddedPlane output_plane_;
  int64_t taps_;
  ChannelBlocks blocks_;
  Cut images_;
  Cut steps_;
};

// The channels must fill most of a vector, and each element of the result must have enough terms to repay its
// transposition.
bool BeatsPatches(const Geometry& geometry) {
  constexpr int64_t kFewestChannels = 12;
  constexpr int64_t kFewestTerms = 128;
  int64_t taps = 1;
  for (const Windows& axis : geometry.axes) taps *= axis.size;
  if (geometry.sought == Sought::kImage) return geometry.in_channels >= kFewestChannels && taps > 1;
  if (geometry.out_channels < kFewestChannels) return false;
  return geometry.sought == Sought::kWeights || geometry.in_channels * taps >= kFewestTerms;
}

template <class Convolver>
Kernel WithWorkspace(const KernelSetup& setup, const Geometry& geometry) {
  Convolver convolver(geometry, setup.thread_count());
  setup.set_workspace_bytes(convolver.workspace_elements(setup.thread_count()) * int64_t{sizeof(float)});
  return convolver;
}

}  // namespace

Kernel DirectConvolutionKernel(const KernelSetup& setup) {
  const Geometry geometry = GeometryOf(setup.op());
  if (geometry.batch == 0 || geometry.in_channels == 0 || geometry.out_channels == 0) return nullptr;
  // Beyond this many planes, the size of the workspace could overflow.
  constexpr int64_t kMostPlanes = int64_t{1} << 32;
  const int64_t channels = geometry.groups * std::max(geometry.in_channels, geometry.out_channels);
  if (geometry.batch > kMostPlanes / channels || !PaddedPlane::IsModest(geometry.axes)) return nullptr;
  if (!BeatsPatches(geometry)) return nullptr;
  return geometry.sought == Sought::kImage ? WithWorkspace<WindowWriter>(setup, geometry)
                                           : WithWorkspace<WindowReader>(setup, geometry);
}

}  // namespace tandem
