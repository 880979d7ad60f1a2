// Cases and outputs as safetensors files. Everything here throws BadInput, naming the file.
#pragma once

#include <string_view>

#include "harness/cases/case.hpp"
#include "harness/cases/safetensors.hpp"

namespace harness {

// Takes files as people dump them (docs/case-files.md) and returns a clean, valid case.
// `overrides` replace the file's options before it is validated.
Case read_case(const std::string& path, const Options& overrides = {});
Case parse_case(std::string_view bytes, const Options& overrides = {});

// Another implementation's outputs for `of`: those it has, at least one, in their stored types and
// with the shapes of of.output_shapes(). A state with K and V swapped is transposed back and its
// name is added to `transposed`.
Tensors read_outputs(const std::string& path, const Case& of,
                     std::vector<std::string>* transposed = nullptr);

// The gradients in such a file that `of` does not have among its outputs.
std::vector<std::string> stray_gradients(const std::string& path, const Case& of);

void write_case(const std::string& path, const Case& c);

}  // namespace harness
