// Reading and writing case files.
#ifndef _WIN32
#include <sys/resource.h>
#endif
#include <unistd.h>

#include <filesystem>

#include "harness/cases/case_file.hpp"
#include "kernel.hpp"

namespace tests {
namespace {

using Edit = std::function<void(TensorFile&)>;

// T = 8, N = 2, Hk = 2, Hv = 4, K = 3, V = 5, and every tensor there is.
Case full_case() {
  Recipe recipe{.key_heads = 2, .value_heads = 4, .key_dim = 3, .value_dim = 5, .lengths = {4, 4}};
  recipe.options = models()[0].layer_recipe().options;
  recipe.per_channel_gate = true;
  recipe.tree = Tree::kChain;
  recipe.snapshot_at = {6, 1};
  recipe.last_accepted = {-1, 2};
  return generate(recipe);
}

Case parse_edited(const Edit& edit) {
  const Case c = full_case();
  TensorFile file{c.inputs, c.options};
  edit(file);
  return parse_case(serialize(file));
}

Edit set_metadata(const char* key, const char* value) {
  return [=](TensorFile& file) { file.metadata[key] = value; };
}
Edit set_shape(const char* name, const Shape& shape, gdn_dtype dtype = GDN_F32) {
  return [=](TensorFile& file) { file.tensors[name] = Tensor(dtype, shape); };
}
Edit set_indices(const char* name, const Indices& values) {
  return [=](TensorFile& file) { file.tensors[name] = Tensor::of_indices(values, GDN_I64); };
}
Edit without(const char* name) {
  return [=](TensorFile& file) { file.tensors.erase(name); };
}

void rename_tensor(TensorFile& file, const char* from, const char* to) {
  file.tensors[to] = file.tensors[from];
  file.tensors.erase(from);
}

void split_token_axis(TensorFile& file, int64_t batch) {
  for (auto& [name, tensor] : file.tensors) {
    if (!is_per_token(name)) continue;
    Shape shape = tensor.shape();
    shape[0] /= batch;
    shape.insert(shape.begin(), batch);
    tensor.reshape(shape);
  }
}

std::string raw_file(const std::string& header, const std::string& data = std::string(8, '\0')) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

class Scratch {
 public:
  Scratch() { std::filesystem::create_directory(path_); }
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  std::string operator/(const char* name) const { return (path_ / name).string(); }
  [[nodiscard]] int64_t files() const {
    return std::distance(std::filesystem::directory_iterator(path_), {});
  }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("gdnkit tést-" + std::to_string(getpid()));
};

PLAIN_TEST(case_file, a_case_survives_a_round_trip) {
  const Scratch scratch;
  Case c = full_case();
  c.convert("v", GDN_BF16);
  c.convert("beta", GDN_F16);
  c.convert("parent_ids", GDN_I64);
  c.expected = reference(c);
  c.about = "a \"layer\"";
  c.tolerance = 3e-7;
  write_case(scratch / "case", c);
  const Case back = read_case(scratch / "case");
  expect(back.inputs == c.inputs && back.expected == c.expected, "the tensors differ");
  expect(back.options == c.options && back.about == c.about && back.tolerance == c.tolerance,
         "the metadata differs");
  expect(read_case(scratch / "case", {{"scale", "2"}}).config().scale == 2, "no override");
}

PLAIN_TEST(case_file, dumps_give_the_results_of_a_clean_file) {
  const std::vector<Edit> edits = {[](TensorFile& file) { split_token_axis(file, 1); },
                                   [](TensorFile& file) {
                                     split_token_axis(file, 2);
                                     file.tensors.erase("cu_seqlens");
                                   },
                                   [](TensorFile& file) {
                                     rename_tensor(file, "q", "query");
                                     rename_tensor(file, "k", "key");
                                     rename_tensor(file, "v", "value");
                                   },
                                   [](TensorFile& file) {
                                     file.tensors["A_log"].reshape({1, 1, 4, 1});
                                     file.tensors["dt_bias"].reshape({12});
                                     file.tensors["conv_weight"].reshape({32, 1, 4});
                                     file.tensors["cu_seqlens"].reshape({1, 3});
                                     file.tensors["initial_state"].reshape({1, 2, 4, 3, 5});
                                   },
                                   [](TensorFile& file) {
                                     file.metadata.erase("conv_width");
                                     file.metadata.erase("gated_norm");
                                     file.metadata.insert({{"format", "pt"},
                                                           {"date", "today"},
                                                           {"revision", "main"},
                                                           {"impl", "tiled"},
                                                           {"num_heads", "4"},
                                                           {"rms_norm_eps", "1e-5"},
                                                           {"state", "done"}});
                                   },
                                   set_metadata("qk_l2norm", "True"),
                                   set_metadata("qk_l2norm", "1"),
                                   set_metadata("gate", " Softplus\n"),
                                   set_metadata("scale", "None"),
                                   set_indices("cu_seqlens", {0, 4, 8}),
                                   set_shape("o", {8, 4, 5})};
  const Tensors clean = reference(full_case());
  for (size_t i = 0; i < edits.size(); ++i) {
    const Note note("edit " + std::to_string(i));
    expect_same_bits(reference(parse_edited(edits[i])), clean);
  }
}

PLAIN_TEST(case_file, other_stored_types_are_converted) {
  const double number = 0.1;
  const TensorFile file = parse_safetensors(raw_file(
      R"({"x":{"dtype":"F64","shape":[1],"data_offsets":[0,8]},"__metadata__":{"flag":true},)"
      R"("i":{"dtype":"I8","shape":[2],"data_offsets":[8,10]}})",
      std::string(reinterpret_cast<const char*>(&number), sizeof number) + "\xff\x05"));
  expect(file.tensors.at("x") == Tensor::of({1}, {0.1F}), "F64");
  expect(file.tensors.at("i") == Tensor::of_indices({-1, 5}), "I8");
  expect(file.metadata.at("flag") == "true", "metadata that is no string");
}

PLAIN_TEST(case_file, a_bad_case_is_refused_by_name) {
  const std::vector<std::pair<Edit, const char*>> edits = {
      {without("beta"), "beta is missing"},
      {without("A_log"), "A_log is missing"},
      {without("norm_weight"), "norm_weight is missing"},
      {without("conv_weight"), "conv_weight is missing"},
      {set_shape("initial_states", {1}), "did you mean initial_state?"},
      {set_shape("query", {8, 2, 3}), "q is given twice"},
      {set_shape("q", {8, 2, 513}), "K from 1 to 512"},
      {set_shape("q", {0, INT64_MAX, INT64_MAX}), "q has shape"},
      {set_shape("q", {}), "q has shape []"},
      {set_shape("v", {8, 3, 5}), "a multiple of q's 2 heads"},
      {set_shape("initial_state", {2, 4, 5, 3}), "state_layout=kv"},
      {set_shape("expect.o", {8, 4, 4}), "expect.o has shape"},
      {set_shape("cu_seqlens", {3}), "cu_seqlens has type f32"},
      {set_shape("cu_seqlens", {0}, GDN_I32), "cu_seqlens has shape"},
      {set_shape("beta", {8, 4}, GDN_I32), "beta has type i32"},
      {set_indices("cu_seqlens", {0, 4, 9}), "cu_seqlens[2] is 9, expected 4 to 8"},
      {set_indices("cu_seqlens", {0, INT64_MIN, 8}), "cu_seqlens[1]"},
      {set_indices("parent_ids", {-1, 0, 1, 2, 0, 0, 1, 2}), "parent_ids[4] is 0"},
      {set_indices("snapshot_at", {8}), "snapshot_at[0] is 8"},
      {set_indices("last_accepted", {0, 4}), "last_accepted[1] is 4"},
      {set_metadata("head_map", "tield"), "head_map"},
      {set_metadata("headmap", "tiled"), "did you mean head_map?"},
      {set_metadata("sacle", "1"), "did you mean scale?"},
      {set_metadata("layout", "vk"), "did you mean state_layout?"},
      {set_metadata("use_qk_l2norm_in_kernel", "True"), "did you mean qk_l2norm?"},
      {set_metadata("use_qk_l2_norm", "true"), "did you mean qk_l2norm?"},
      {set_metadata("l2norm_epsilon", "1e-3"), "did you mean l2norm_eps?"},
      {set_metadata("norm_epsilon", "1e-5"), "did you mean norm_eps?"},
      {set_metadata("beta", "sigmoid"), "did you mean beta_form?"},
      {set_metadata("gate_lower_bound", "-3"), "did you mean gate_bound?"},
      {set_metadata("tolerance", "1e-3x"), "tolerance is"},
      {set_metadata("gate", "log"), "A_log is given"},
      {set_metadata("conv_width", "3"), "conv_width=3"},
      {set_metadata("gated_norm", "false"), "z is given"}};
  for (const auto& edit : edits) expect_error([&] { parse_edited(edit.first); }, edit.second);

  for (const auto& input : full_case().inputs) {
    if (input.first == "q" || input.first == "snapshot_at" || input.first == "cu_seqlens") continue;
    const auto longer = [&](TensorFile& file) {
      file.tensors[input.first].append(input.second.rows(0, 1));
    };
    expect_error([&] { parse_edited(longer); }, input.first + " has shape");
  }
}

PLAIN_TEST(case_file, a_head_first_layout_is_named) {
  for (const std::string state : {"", "initial_state", "final_state"}) {
    const int64_t key_heads = state.empty() ? 2 : 4;
    TensorFile file;
    file.tensors["q"] = file.tensors["k"] = Tensor(GDN_F32, {1, key_heads, 8, 3});
    file.tensors["v"] = Tensor(GDN_F32, {1, 4, 8, 5});
    file.tensors["beta"] = Tensor(GDN_F32, {1, 4, 8});
    if (!state.empty()) file.tensors[state] = Tensor(GDN_F32, {1, 4, 3, 5});
    expect_error([&] { parse_case(serialize(file)); }, "head-first");
  }
}

PLAIN_TEST(case_file, a_small_file_cannot_ask_for_huge_outputs) {
  TensorFile file;
  file.tensors["q"] = file.tensors["k"] = file.tensors["v"] = Tensor(GDN_F32, {0, 1024, 512});
  file.tensors["beta"] = Tensor(GDN_F32, {0, 1024});
  file.tensors["cu_seqlens"] = Tensor(GDN_I32, {1000});
  expect_error([&] { parse_case(serialize(file)); }, "cu_seqlens makes final_state too large");
}

PLAIN_TEST(case_file, a_bad_container_is_refused_by_cause) {
  const auto with_q = [](const std::string& dtype, const std::string& shape,
                         const std::string& range) {
    return raw_file(R"({"q":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
                    range + "}}");
  };
  const std::string entry = R"({"dtype":"F32","shape":[2],"data_offsets":[0,8]})";
  const std::vector<std::pair<std::string, const char*>> files = {
      {"", "empty"},
      {"q,k,v\n1,2,3\n", "not a safetensors file"},
      {"PK\x03\x04 case/data.pkl", ".pt file"},
      {"PK\x03\x04 q.npy", ".npz"},
      {"\x80\x02 pickle", "pickle"},
      {std::string(8, '\xff') + "{}", "header claims"},
      {raw_file(R"({"q":)"), "not valid JSON"},
      {raw_file(R"({"q":)" + std::string(100000, '[')), "nested"},
      {raw_file(R"({"q":7})"), "\"q\" has dtype"},
      {raw_file(R"({"__metadata__":[]})"), "__metadata__"},
      {raw_file(R"({"q":)" + entry + R"(,"q":)" + entry + "}"), "\"q\" appears twice"},
      {raw_file(R"({"q":)" + entry + R"(,"k":)" + entry + "}"), "overlap"},
      {with_q("BOOL", "[8]", "[0,8]"), "dtype \"BOOL\""},
      {with_q("F32", "[-2]", "[0,8]"), "\"q\" has shape"},
      {with_q("F32", "[4611686018427387906]", "[0,8]"), "does not match"},
      {with_q("F32", "[2]", "[8,0]"), "data_offsets"},
      {with_q("F32", "[1000000000000]", "[0,4000000000000]"), "truncated"}};
  for (const auto& file : files) expect_error([&] { parse_case(file.first); }, file.second);
  expect_error([] { read_case("no/such/file"); }, "cannot read no/such/file");
  expect_error([] { read_case(cases_directory()); }, "directory");
}

PLAIN_TEST(case_file, other_peoples_outputs) {
  const Scratch scratch;
  const Case c = full_case();
  const Tensors right = reference(c);
  TensorFile file;
  file.tensors = {{"output", right.at("o").reshaped({2, 4, 4, 5})},
                  {"final_state", right.at("final_state").transposed()},
                  {"loss", Tensor(GDN_F32, {})}};
  write_safetensors(scratch / "theirs", file);
  std::vector<std::string> transposed;
  const Tensors theirs = read_outputs(scratch / "theirs", c, &transposed);
  expect(theirs.size() == 2 && transposed == std::vector<std::string>{"final_state"}, "names");
  expect_same_bits(right, theirs);

  file.tensors = {{"o", Tensor(GDN_F32, {1, 4, 8, 5})}};
  write_safetensors(scratch / "theirs", file);
  expect_error([&] { read_outputs(scratch / "theirs", c); }, "head-first");
  write_safetensors(scratch / "theirs", {});
  expect_error([&] { read_outputs(scratch / "theirs", c); }, "no output found");
}

#ifndef _WIN32  // which has no limit on a file's size; tests/windows has its failed writes
PLAIN_TEST(case_file, a_failed_write_leaves_the_old_file_and_no_other) {
  const Scratch scratch;
  const TensorFile old_file{{{"o", Tensor::of({1}, {1})}}, {}};
  const TensorFile large{{{"o", Tensor(GDN_F32, {100000})}}, {}};
  write_safetensors(scratch / "out", old_file);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  for (const char* name : {"out", "new"}) {
    const auto write_with_a_size_limit = [&] {
      const rlimit small = {4096, usual.rlim_max};
      const std::shared_ptr<void> restore(nullptr, [&](void*) { setrlimit(RLIMIT_FSIZE, &usual); });
      setrlimit(RLIMIT_FSIZE, &small);
      write_safetensors(scratch / name, large);
    };
    expect_error(write_with_a_size_limit, "cannot write");
  }
  expect_error([&] { write_safetensors(scratch / "missing/out", large); }, "cannot write");
  expect(read_safetensors(scratch / "out").tensors == old_file.tensors, "the old file is damaged");
  expect(scratch.files() == 1, "a partial file is left");

  namespace fs = std::filesystem;
  fs::create_symlink("out", scratch / "link");
  fs::permissions(scratch / "out", fs::perms::owner_read | fs::perms::owner_write);
  write_safetensors(scratch / "link", large);
  expect(read_safetensors(scratch / "out").tensors == large.tensors, "the link was not followed");
  expect((fs::status(scratch / "out").permissions() & fs::perms::others_read) == fs::perms::none,
         "the permissions were lost");
}
#endif

}  // namespace
}  // namespace tests
