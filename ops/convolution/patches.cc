// Convolutions as matrix products. The patches of a few output rows at a time are laid out as a matrix, with a row for
// each channel and tap of the window, and a column for each output position.
#include <algorithm>
#include <vector>

#include "ops/common/tasks.h"
#include "ops/convolution/convolution.h"
#include "ops/matmul/gemm.h"

namespace tandem {
namespace {

using gemm::Matrix;

// Output rows [first, last), where a row runs along the last axis.
struct Band {
  int64_t first;
  int64_t last;
};

// Where one channel's patches lie in its plane of the image.
class PatchMap {
 public:
  explicit PatchMap(const std::vector<Windows>& axes) : across_(axes.back()), width_(across_.Count()) {
    for (size_t i = 0; i + 1 < axes.size(); ++i) AddAxis(axes[i]);
    plane_ *= across_.length;
  }

  int64_t plane() const { return plane_; }
  int64_t taps() const { return tap_rows_ * across_.size; }
  int64_t rows() const { return rows_; }
  int64_t width() const { return width_; }

  template <class T>
  void Gather(const T* image, int64_t channels, Band band, T* patches) const {
    std::fill_n(patches, channels * taps() * (band.last - band.first) * width_, T{0});
    ForEachRun(channels, band, [&, stride = across_.stride](int64_t in_image, int64_t in_patches, int64_t count) {
      if (stride == 1) return static_cast<void>(std::copy_n(image + in_image, count, patches + in_patches));
      for (int64_t i = 0; i < count; ++i) patches[in_patches + i] = image[in_image + i * stride];
    });
  }

  template <class T>
  void AddBack(const T* patches, int64_t channels, Band band, T* image) const {
    ForEachRun(channels, band, [&, stride = across_.stride](int64_t in_image, int64_t in_patches, int64_t count) {
      for (int64_t i = 0; i < count; ++i) image[in_image + i * stride] += patches[in_patches + i];
    });
  }

 private:
  void AddAxis(const Windows& axis) {
    const int64_t count = axis.Count();
    std::vector<int64_t> sources;
    for (int64_t tap = 0; tap < tap_rows_ * axis.size; ++tap) {
      for (int64_t row = 0; row < rows_ * count; ++row) {
        const int64_t outer = sources_[tap / axis.size * rows_ + row / count];
        const int64_t at = row % count * axis.stride + tap % axis.size * axis.dilation - axis.before;
        sources.push_back(outer < 0 || at < 0 || at >= axis.length ? -1 : outer * axis.length + at);
      }
    }
    sources_ = std::move(sources);
    tap_rows_ *= axis.size;
    rows_ *= count;
    plane_ *= axis.length;
  }

  // Visits the stretches of the patches that are not padding.
  template <class Visit>
  void ForEachRun(int64_t channels, Band band, const Visit& visit) const {
    const int64_t columns = (band.last - band.first) * width_;
    for (int64_t k = 0; k < across_.size; ++k) {
      const int64_t shift = k * across_.dilation - across_.before;
      const int64_t begin = DivideRoundingUp(std::max<int64_t>(-shift, 0), across_.stride);
      const int64_t end =
          std::min(width_, DivideRoundingUp(std::max<int64_t>(across_.length - shift, 0), across_.stride));
      for (int64_t line = 0; line < channels * tap_rows_ && begin < end; ++line) {
        const int64_t* sources = &sources_[line % tap_rows_ * rows_];
        const int64_t in_image = line / tap_rows_ * plane_ + begin * across_.stride + shift;
        int64_t in_patches = (line * across_.size + k) * columns + begin;
        for (int64_t row = band.first; row < band.last; ++row, in_patches += width_) {
          if (sources[row] >= 0) visit(in_image + sources[row] * across_.length, in_patches, end - begin);
        }
      }
    }
  }

  Windows across_;
  int64_t width_;
  int64_t plane_ = 1;
  int64_t tap_rows_ = 1;
  int64_t rows_ = 1;
  // By row of the window and row of the output: the row of the image, or -1 in the padding.
  std::vector<int64_t> sources_ = {0};
};

// An image's group is a "slab": number n * groups + g.
template <class T>
class Convolver {
 public:
  Convolver(const Geometry& geometry, int threads)
      : shape_(geometry),
        map_(geometry.axes),
        depth_(geometry.in_channels * map_.taps()),
        positions_(map_.rows() * map_.width()),
        channels_per_task_(DivideRoundingUp(geometry.in_channels, DivideRoundingUp(threads, geometry.groups))) {
    // Enough columns to repay reading the weights, and beyond that no more than stay in the cache.
    const int64_t wanted = std::max<int64_t>(192, (int64_t{1} << 17) / depth_);
    bands_ = DivideRoundingUp(map_.rows(), DivideRoundingUp(wanted, map_.width()));
    const int64_t columns = DivideRoundingUp(map_.rows(), bands_) * map_.width();
    const int64_t out = geometry.out_channels;
    patch_elements_ = gemm::RoundUp(depth_ * columns, 16);
    part_elements_ = geometry.sought == Sought::kWeights ? gemm::RoundUp(out * depth_, 16) : 0;
    const gemm::Extent extents[] = {{depth_, columns, out}, {out, depth_, columns}, {out, columns, depth_}};
    elements_per_thread_ = patch_elements_ + part_elements_ +
                           gemm::RoundUp(gemm::ScratchElements(extents[static_cast<int>(geometry.sought)]), 16);
  }

  int64_t elements_per_thread() const { return elements_per_thread_; }

  void operator()(const Launch& launch) const {
    const int64_t slabs = shape_.batch * shape_.groups;
    const int64_t blocks = DivideRoundingUp(shape_.in_channels, channels_per_task_);
    const int64_t tasks[] = {slabs, shape_.groups * blocks, slabs * bands_};
    ParallelRanges(launch, tasks[static_cast<int>(shape_.sought)], 1, [&](int64_t task, int64_t, int thread) {
      T* patches = launch.workspace<T>() + thread * elements_per_thread_;
      if (shape_.sought == Sought::kOutput) return Output(launch, task / bands_, BandAt(task % bands_), patches);
      if (shape_.sought == Sought::kImage) return ImageGradient(launch, task, patches);
      WeightGradient(launch, task / blocks, task % blocks * channels_per_task_, patches);
    });
  }

 private:
  Band BandAt(int64_t index) const { return {index * map_.rows() / bands_, (index + 1) * map_.rows() / bands_}; }
  int64_t Columns(Band band) const { return (band.last - band.first) * map_.width(); }
  int64_t ImageOffset(int64_t slab) const { return slab * shape_.in_channels * map_.plane(); }
  int64_t WeightOffset(int64_t slab) const { return slab % shape_.groups * shape_.out_channels * depth_; }
  int64_t OutputOffset(int64_t slab, Band band) const {
    return slab * shape_.out_channels * positions_ + band.first * map_.width();
  }
  T* Scratch(T* patches) const { return patches + patch_elements_ + part_elements_; }

  void Output(const Launch& launch, int64_t slab, Band band, T* patches) const {
    map_.Gather(launch.operand<T>(0) + ImageOffset(slab), shape_.in_channels, band, patches);
    gemm::Kernels<T>::Multiply({shape_.out_channels, Columns(band), depth_},
                               {launch.operand<T>(1) + WeightOffset(slab), depth_}, {patches, Columns(band)},
                               {launch.result<T>() + OutputOffset(slab, band), positions_}, Scratch(patches));
  }

  void ImageGradient(const Launch& launch, int64_t slab, T* patches) const {
    T* image = launch.result<T>() + ImageOffset(slab);
    std::fill_n(image, ImageOffset(1), T{0});
    const Matrix<const T> weights{launch.operand<T>(0) + WeightOffset(slab), depth_};
    for (int64_t index = 0; index < bands_; ++index) {
      const Band band = BandAt(index);
      gemm::Kernels<T>::Multiply({depth_, Columns(band), shape_.out_channels}, weights.Transposed(),
                                 {launch.operand<T>(1) + OutputOffset(slab, band), positions_},
                                 {patches, Columns(band)}, Scratch(patches));
      map_.AddBack(patches, shape_.in_channels, band, image);
    }
  }

  // Each task owns the weights of some input channels, and adds to them in the order of the batch.
  void WeightGradient(const Launch& launch, int64_t group, int64_t first_channel, T* patches) const {
    const int64_t channels = std::min(channels_per_task_, shape_.in_channels - first_channel);
    const int64_t length = channels * map_.taps();
    T* weights = launch.result<T>() + WeightOffset(group) + first_channel * map_.taps();
    T* part = patches + patch_elements_;
    for (int64_t row = 0; row < shape_.out_channels; ++row) std::fill_n(weights + row * depth_, length, T{0});
    for (int64_t item = 0; item < shape_.batch * bands_; ++item) {
      const int64_t slab = item / bands_ * shape_.groups + group;
      const Band band = BandAt(item % bands_);
      map_.Gather(launch.operand<T>(0) + ImageOffset(slab) + first_channel * map_.plane(), channels, band, patches);
      gemm::Kernels<T>::Multiply(
          {shape_.out_channels, length, Columns(band)}, {launch.operand<T>(1) + OutputOffset(slab, band), positions_},
          Matrix<const T>{patches, Columns(band)}.Transposed(), {part, length}, Scratch(patches));
      for (int64_t row = 0; row < shape_.out_channels; ++row) {
        for (int64_t i = 0; i < length; ++i) weights[row * depth_ + i] += part[row * length + i];
      }
    }
  }

  Geometry shape_;
  PatchMap map_;
  int64_t depth_;
  int64_t positions_;
  int64_t channels_per_task_;
  int64_t bands_;
  int64_t patch_elements_;
  int64_t part_elements_;
  int64_t elements_per_thread_;
};

}  // namespace

template <class T>
Kernel PatchConvolutionKernel(const KernelSetup& setup) {
  const Geometry geometry = GeometryOf(setup.op());
  // The map of the patches is made before the plan is known to fit in memory.
  double map_entries = 1;
  for (size_t i = 0; i + 1 < geometry.axes.size(); ++i)
    map_entries *= 1.0 * geometry.axes[i].size * geometry.axes[i].Count();
  if (geometry.in_channels == 0 || geometry.out_channels == 0 || map_entries > 1 << 24) return nullptr;
  Convolver<T> convolver(geometry, setup.thread_count());
  setup.set_workspace_bytes(setup.thread_count() * convolver.elements_per_thread() * sizeof(T));
  return convolver;
}

template Kernel PatchConvolutionKernel<float>(const KernelSetup&);
template Kernel PatchConvolutionKernel<double>(const KernelSetup&);

}  // namespace tandem
