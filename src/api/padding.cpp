#include "api/padding.hpp"

#include <algorithm>
#include <cstring>

#include "core/operands.hpp"

namespace gdn {
namespace {

// Zero has no bit set in any of the types.
void zero_row(const Tensor& tensor, int64_t token, int heads, int channels) {
  const int64_t element = element_bytes(tensor.dtype);
  const int run = tensor.channel_stride == 1 ? channels : 1;
  for (int head = 0; head < heads; ++head) {
    for (int channel = 0; channel < channels; channel += run) {
      std::memset(tensor.at(token, head) + channel * tensor.channel_stride * element, 0,
                  run * element);
    }
  }
}

}  // namespace

void zero_padding_rows(const Problem& problem, const Share& share) {
  const int64_t first = problem.first_padding_token();
  const int64_t rows = problem.tokens - first;
  if (rows == 0) return;
  const auto boundary = [&](int index) { return first + rows * index / share.count; };
  for (const Operand& operand : kOperands) {
    const Tensor& tensor = operand.tensor(problem);
    if (!tensor || !operand.is_written() || !operand.is_per_token()) continue;
    const auto extent = [&](int axis) {
      return static_cast<int>(axis_of(operand.dims.axes[axis], problem.options, {}).extent);
    };
    for (int64_t token = boundary(share.index); token < boundary(share.index + 1); ++token) {
      zero_row(tensor, token, extent(1), std::max(extent(2), 1));
    }
  }
}

}  // namespace gdn
