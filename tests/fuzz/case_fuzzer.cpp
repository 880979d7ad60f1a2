// Any bytes are either refused as BadInput or a case that the library computes.
#include <algorithm>
#include <cstring>
#include <iterator>

#include "harness/cases/case_file.hpp"
#include "harness/cases/generator.hpp"
#include "harness/runner/runner.hpp"

extern "C" size_t LLVMFuzzerMutate(std::uint8_t* data, size_t size, size_t max_size);

namespace {

using harness::Random;
using harness::Tensor;
using harness::TensorFile;

bool is_small(const harness::Case& c) {
  const harness::Sizes s = c.sizes();
  return (s.tokens + s.sequences + s.snapshots) * s.value_heads * s.key_dim * s.value_dim < 1 << 14;
}

std::string pick(const std::vector<std::string>& words, Random& random) {
  return words[random.between(0, std::ssize(words) - 1)];
}

TensorFile fresh_file(Random& random) {
  harness::Model model = harness::models()[random.between(0, std::ssize(harness::models()) - 1)];
  model.key_heads = random.between(1, 2);
  model.value_heads = model.key_heads * random.between(1, 2);
  model.key_dim = random.between(1, 5);
  model.value_dim = random.between(1, 5);
  harness::Recipe recipe =
      random.pick({model.shape_recipe(), model.recurrence_recipe(), model.layer_recipe()});
  recipe.lengths = {random.between(1, 9)};
  if (random.one_in(2)) recipe.lengths.push_back(random.between(0, 3));
  if (random.one_in(3)) recipe.tree = harness::Tree::kForest;
  if (random.one_in(3)) recipe.snapshot_at = {recipe.lengths[0] - 1, 0};
  if (random.one_in(3)) recipe.last_accepted.assign(recipe.lengths.size(), -1);
  const harness::Case c = harness::generate(recipe);
  return {c.inputs, c.options};
}

void change_shape(Tensor& tensor, Random& random) {
  harness::Shape shape = tensor.shape();
  const auto anywhere = [&] { return shape.begin() + random.between(0, std::ssize(shape) - 1); };
  if (shape.empty() || random.one_in(3)) {
    shape.insert(shape.begin(), random.between(0, 2));
  } else if (random.one_in(3)) {
    std::iter_swap(anywhere(), anywhere());
  } else if (random.one_in(3)) {
    shape.erase(anywhere());
  } else {
    *anywhere() = random.pick<int64_t>({0, 1, 2, 3, 17, 513, 1025, INT32_MAX, INT64_MAX});
  }
  if (harness::element_count(shape) > 4096) return;
  Tensor changed(tensor.dtype(), shape);
  std::copy_n(tensor.data(), std::min(tensor.bytes(), changed.bytes()), changed.data());
  tensor = changed;
}

// Random bytes seldom keep shapes and offsets in step, so this changes a file as a whole.
void change(TensorFile& file, Random& random) {
  if (file.tensors.empty() || random.one_in(4)) {
    file.metadata[pick(harness::option_names(), random)] =
        pick({"True", "0", "1", "16", "-1", "nan", "1e308", "None", "tiled", "vk", "bounded", "log",
              "softplus", "2sigmoid", "sigmoid", "none", "fast", "reproducible"},
             random);
    return;
  }
  const auto chosen = std::next(file.tensors.begin(), random.between(0, file.tensors.size() - 1));
  Tensor& tensor = chosen->second;
  switch (random.between(0, 5)) {
    case 0:
      file.tensors.erase(chosen);
      break;
    case 1:
      file.tensors[random.one_in(2) ? pick(harness::input_names(), random)
                                    : "expect." + pick(harness::output_names(), random)] = tensor;
      break;
    case 2:
      tensor = Tensor(random.pick({GDN_F32, GDN_BF16, GDN_F16, GDN_I32, GDN_I64}), tensor.shape());
      break;
    case 3:
      if (tensor.bytes() == 0) break;
      LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(tensor.data()), tensor.bytes(),
                       tensor.bytes());
      break;
    case 4:  // the same change to every tensor of the tokens, as a batch axis is
      for (auto& [name, each] : file.tensors) {
        Random alike = random;
        if (harness::is_per_token(name)) change_shape(each, alike);
      }
      break;
    default:
      change_shape(tensor, random);
  }
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(std::uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  Random random(seed);
  if (random.one_in(2)) return LLVMFuzzerMutate(data, size, max_size);
  TensorFile file;
  try {
    file = harness::parse_safetensors({reinterpret_cast<const char*>(data), size});
    change(file, random);
  } catch (const harness::BadInput&) {
    file = fresh_file(random);
  }
  const std::string bytes = harness::serialize(file);
  return bytes.copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  harness::Case c;
  try {
    c = harness::parse_case({reinterpret_cast<const char*>(data), size});
  } catch (const harness::BadInput&) {
    return 0;
  }
  if (!is_small(c)) return 0;
  harness::Settings settings;
  settings.threads = 1;
  for (const char* kernel : {"", "reference"}) {
    settings.kernel = kernel;
    harness::compute(c, settings);
  }
  return 0;
}
