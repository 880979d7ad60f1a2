// The convolution of a decode, as every published model has it. With one token, staging the taps
// and the history would cost more than the sums, so they go from memory to memory in registers.
// The sums have the order of convolve_run, and so its bits.
#pragma once

#include "cpu/simd/layer/convolution.hpp"

namespace gdn::cpu::GDN_ISA {

constexpr int kUsualWidth = 4;

// Lane i is lane i + 1.
struct OneDown {
  static constexpr int lane(int i) { return i + 1; }
};

// A vector of channels from each of a tensor's Rows taps, which lie interleaved or as dense rows.
// A history may have a gap after each channel's taps, as transformers keeps one input more.
template <int Rows>
class TapRows {
 public:
  static bool serves(const Tensor& tensor) {
    return !tensor || tensor.channel_stride == 1 ||
           (tensor.channel_stride >= Rows &&
            tensor.channel_stride <= (kMayHaveGaps ? Rows + 1 : Rows) && tensor.inner_stride == 1);
  }

  // Absent, like the tensor, if `slot` is negative.
  GDN_INLINE TapRows(const Channels& channels, const Tensor& tensor, int64_t slot)
      : data_(tensor && slot >= 0 ? channels.of(tensor, slot).data : nullptr),
        dtype_(tensor.dtype),
        channel_stride_(static_cast<int>(tensor.channel_stride)),
        step_(is_interleaved() ? kLanes : tensor.inner_stride) {}

  GDN_INLINE void read(int channel, Vec (&rows)[Rows]) const {
    if constexpr (kMayHaveGaps) {
      if (has_gaps()) return read_around_gaps(channel, rows);
    }
    Vec stored[Rows] = {};
    if (data_ != nullptr) {
      with_format(dtype_, [&]<class F>(F /*format*/) GDN_INLINE_LAMBDA {
        GDN_UNROLL
        for (int r = 0; r < Rows; ++r) stored[r] = F::read(at<F>(channel, r));
      });
    }
    GDN_UNROLL
    for (int r = 0; r < Rows; ++r) rows[r] = stored[r];
    if constexpr (Rows > 1) {
      if (is_interleaved()) regroup<Rows, false>(stored, rows);
    }
  }

  GDN_INLINE void write(int channel, const Vec (&rows)[Rows]) const {
    if (data_ == nullptr) return;
    if (has_gaps()) return write_around_gaps(channel, rows);
    Vec stored[Rows];
    GDN_UNROLL
    for (int r = 0; r < Rows; ++r) stored[r] = rows[r];
    if (is_interleaved()) regroup<Rows, true>(rows, stored);
    with_format(dtype_, [&]<class F>(F /*format*/) GDN_INLINE_LAMBDA {
      GDN_UNROLL
      for (int r = 0; r < Rows; ++r) F::write(at<F>(channel, r), stored[r]);
    });
  }

 private:
  static constexpr bool kMayHaveGaps = Rows == kUsualWidth - 1;

  [[nodiscard]] GDN_INLINE bool has_gaps() const {
    return data_ != nullptr && channel_stride_ > Rows;
  }

  // The last gap may lie past the end of the buffer, so the last vector is loaded one element
  // early.
  GDN_INLINE void read_around_gaps(int channel, Vec (&rows)[Rows]) const {
    Vec stored[Rows + 1], apart[Rows + 1];
    with_format(dtype_, [&]<class F>(F /*format*/) GDN_INLINE_LAMBDA {
      GDN_UNROLL
      for (int r = 0; r <= Rows; ++r) stored[r] = F::read(at<F>(channel, r) - r / Rows);
    });
    stored[Rows] = shuffle<OneDown>(stored[Rows], stored[Rows]);
    regroup<Rows + 1, false>(stored, apart);
    GDN_UNROLL
    for (int r = 0; r < Rows; ++r) rows[r] = apart[r];
  }

  // The gaps are not the call's to write.
  GDN_INLINE void write_around_gaps(int channel, const Vec (&rows)[Rows]) const {
    Vec stored[Rows + 1];
    regroup<Rows + 1, true>({rows[0], rows[1], rows[2], rows[2]}, stored);
    with_format(dtype_, [&]<class F>(F /*format*/) GDN_INLINE_LAMBDA {
      typename F::Element copy[(Rows + 1) * kLanes];
      GDN_UNROLL
      for (int r = 0; r <= Rows; ++r) F::write(copy + r * kLanes, stored[r]);
      auto* to = at<F>(channel, 0);
      GDN_UNROLL
      for (int i = 0; i < (Rows + 1) * kLanes; i += Rows + 1)
        std::memcpy(to + i, copy + i, Rows * sizeof *copy);
    });
  }

  [[nodiscard]] GDN_INLINE bool is_interleaved() const { return channel_stride_ != 1; }

  template <class F>
  [[nodiscard]] GDN_INLINE auto* at(int channel, int r) const {
    return reinterpret_cast<typename F::Element*>(data_) + channel * channel_stride_ + r * step_;
  }

  std::byte* data_;
  gdn_dtype dtype_;
  int channel_stride_;
  int64_t step_;
};

// Whether convolve_decode serves the problem's sequences of one token.
inline bool has_usual_convolution(const Problem& problem) {
  const Options& options = problem.options;
  bool usual = options.conv_width == kUsualWidth && options.key_dim % kLanes == 0 &&
               options.value_dim % kLanes == 0 && !problem.parent_ids &&
               problem.snapshot_count == 0;
  for (int qkv = 0; usual && qkv < kQkvCount; ++qkv) {
    const Conv& conv = problem.conv[qkv];
    usual = problem.input(static_cast<Qkv>(qkv)).channel_stride == 1 &&
            (!conv.bias || conv.bias.channel_stride == 1) &&
            TapRows<kUsualWidth>::serves(conv.weight) &&
            TapRows<kUsualWidth - 1>::serves(conv.history_in) &&
            TapRows<kUsualWidth - 1>::serves(conv.history_out);
  }
  return usual;
}

// Convolves a sequence's only token into `to`, and saves the history if `saves`.
inline void convolve_decode(const Channels& channels, bool saves, float* to, IoBuffers& buffers) {
  const Conv& conv = channels.conv();
  const Sequence& sequence = channels.sequence;
  const TapRows<1> input(channels, channels.problem.input(channels.qkv), sequence.start);
  const TapRows<1> bias(channels, conv.bias, 0);
  const TapRows<kUsualWidth> weights(channels, conv.weight, 0);
  const TapRows<kUsualWidth - 1> before(channels, conv.history_in, sequence.read_slot);
  const TapRows<kUsualWidth - 1> after(channels, conv.history_out,
                                       saves ? sequence.write_slot : -1);

  for (int i = 0; i < channels.count; i += kLanes) {
    buffers.prefetcher.burst<kLanes / 2>();
    Vec x[1], sum[1], w[kUsualWidth], h[kUsualWidth - 1];
    input.read(i, x);
    bias.read(i, sum);
    weights.read(i, w);
    before.read(i, h);
    store(to + i, fma(w[3], x[0], fma(w[2], h[2], fma(w[1], h[1], fma(w[0], h[0], sum[0])))));
    after.write(i, {h[1], h[2], x[0]});
  }
  if (channels.problem.options.conv_activation != GDN_ACTIVATION_SILU) return;
  for_each_span<kMathVectors>(channels.count, [&]<int N>(Block<N>, int i) GDN_INLINE_LAMBDA {
    buffers.prefetcher.burst();
    silu(VecArray<N>::load(to + i)).store(to + i);
  });
}

}  // namespace gdn::cpu::GDN_ISA
