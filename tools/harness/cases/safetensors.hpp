// The safetensors container. Everything here throws BadInput.
#pragma once

#include <string_view>

#include "harness/cases/tensor.hpp"

namespace harness {

struct TensorFile {
  Tensors tensors;
  std::map<std::string, std::string> metadata;
  // Of a file that was read: each tensor's type before any conversion, such as "u8".
  std::map<std::string, std::string> stored_types = {};
};

// F64 is narrowed to fp32, and I8, U8 and I16 are widened to i32. No allocation is more than a
// small multiple of the file's size.
TensorFile read_safetensors(const std::string& path);
TensorFile parse_safetensors(std::string_view bytes);

std::string serialize(const TensorFile& file);

// The path holds either the whole new file or whatever it held before.
void write_safetensors(const std::string& path, const TensorFile& file);

}  // namespace harness
