// All that the `fast` kernels need of an instruction set for bf16 matrix products.
#pragma once

#include <cstddef>

namespace gdn::cpu {

// Operands are made of pairs: two bf16 numbers along the depth of the sum, in the room of a float.
// A unit may work on whole blocks, so an operand's depth is filled with zeros to kDepthBlock pairs,
// and `left` and `sums` have room for kRowBlock rows.
constexpr int kUnitColumns = 32;
constexpr int kDepthBlock = 16;
constexpr int kRowBlock = 32;

// sums = left right, in fp32. No sum depends on another row or column than its own.
struct MatrixProduct {
  const float* left;  // [rows][left_pitch]
  int left_pitch;
  int rows;            // at most kRowBlock
  const float* right;  // [depth][kUnitColumns]
  int depth;           // in pairs
  float* sums;         // [rows][kUnitColumns]
};

struct MatrixUnit {
  // How the thread had the unit set up.
  struct alignas(64) Saved {
    std::byte bytes[64];
  };

  void (*multiply)(const MatrixProduct&);
  void (*enter)(Saved&) = nullptr;
  void (*leave)(const Saved&) = nullptr;
  // For a unit that powers down between products, within a few hundred cycles.
  void (*keep_awake)() = [] {};
};

// While it lives, this thread may multiply on the unit, if there is one.
class MatrixSession {
 public:
  explicit MatrixSession(const MatrixUnit* unit)
      : unit_(unit != nullptr && unit->enter != nullptr ? unit : nullptr) {
    if (unit_ != nullptr) unit_->enter(saved_);
  }
  ~MatrixSession() {
    if (unit_ != nullptr) unit_->leave(saved_);
  }
  MatrixSession(const MatrixSession&) = delete;
  MatrixSession& operator=(const MatrixSession&) = delete;

 private:
  MatrixUnit::Saved saved_;
  const MatrixUnit* unit_;
};

extern const MatrixUnit kAmx, kAvx512Bf16, kNeonBf16;

}  // namespace gdn::cpu
