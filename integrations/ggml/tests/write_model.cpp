// Writes a GGUF of the Qwen3.5 architecture with seeded weights: a tiny one for the tests, or one
// with the sizes of a real model for timing.
#include <gguf.h>

#include <cstdio>
#include <string>
#include <string_view>

#include "graph.hpp"

namespace {

struct Model {
  std::string_view name;
  ggml_type type;
  uint32_t layers, width, ffn_width, vocabulary;
  uint32_t attention_heads, attention_kv_heads, attention_dim;
  uint32_t key_heads, value_heads, dim;
};

constexpr Model kModels[] = {
    {"tiny", GGML_TYPE_F32, 4, 64, 128, 1024, 2, 1, 64, 2, 4, 32},
    {"0.8b", GGML_TYPE_Q4_0, 24, 1024, 3584, 248320, 8, 2, 256, 16, 16, 128},
    {"4b", GGML_TYPE_Q4_0, 32, 2560, 9216, 248320, 16, 4, 256, 16, 32, 128},
    // The same linear-attention layers with next to nothing around them.
    {"0.8b-layers", GGML_TYPE_Q4_0, 24, 32, 32, 1024, 1, 1, 64, 16, 16, 128},
    {"4b-layers", GGML_TYPE_Q4_0, 32, 32, 32, 1024, 1, 1, 64, 16, 32, 128}};

constexpr uint32_t kConvWidth = 4;
constexpr uint32_t kAttentionInterval = 4;

class Writer {
 public:
  explicit Writer(const Model& model) : m_(model) {
    add_sizes();
    add_vocabulary();
    matrix("token_embd", m_.width, m_.vocabulary);
    vector("output_norm.weight", m_.width, 1, 2);
    // The real models tie the two; with random weights that only repeats the last token.
    if (m_.type == GGML_TYPE_F32) matrix("output", m_.width, m_.vocabulary);
    for (uint32_t layer = 0; layer < m_.layers; ++layer) add_layer(layer);
  }

  bool write(const char* path) const { return gguf_write_to_file(file_.get(), path, false); }

 private:
  void add_sizes() {
    gguf_set_val_str(file_.get(), "general.architecture", "qwen35");
    const std::pair<std::string, uint32_t> sizes[] = {
        {"block_count", m_.layers},
        {"context_length", 4096},
        {"embedding_length", m_.width},
        {"feed_forward_length", m_.ffn_width},
        {"attention.head_count", m_.attention_heads},
        {"attention.head_count_kv", m_.attention_kv_heads},
        {"attention.key_length", m_.attention_dim},
        {"attention.value_length", m_.attention_dim},
        {"rope.dimension_count", 64},
        {"full_attention_interval", kAttentionInterval},
        {"ssm.conv_kernel", kConvWidth},
        {"ssm.inner_size", m_.value_heads * m_.dim},
        {"ssm.state_size", m_.dim},
        {"ssm.time_step_rank", m_.value_heads},
        {"ssm.group_count", m_.key_heads}};
    for (const auto& [key, size] : sizes) {
      gguf_set_val_u32(file_.get(), ("qwen35." + key).c_str(), size);
    }
    gguf_set_val_f32(file_.get(), "qwen35.attention.layer_norm_rms_epsilon", 1e-6F);
    const int32_t sections[] = {11, 11, 10, 0};
    gguf_set_arr_data(file_.get(), "qwen35.rope.dimension_sections", GGUF_TYPE_INT32, sections, 4);
  }

  // Text is read byte by byte; the other tokens print as their numbers.
  void add_vocabulary() {
    enum : int32_t { kNormal = 1, kUnknown = 2, kControl = 3, kByte = 6 };
    std::vector<std::string> tokens = {"<unk>", "<s>", "</s>"};
    std::vector<int32_t> kinds = {kUnknown, kControl, kControl};
    for (int byte = 0; byte < 256; ++byte) {
      char text[16];
      std::snprintf(text, sizeof text, "<0x%02X>", byte);
      tokens.emplace_back(text);
      kinds.push_back(kByte);
    }
    while (tokens.size() < m_.vocabulary) tokens.push_back(std::to_string(tokens.size()) + ',');
    kinds.resize(tokens.size(), kNormal);

    std::vector<const char*> texts(tokens.size());
    std::ranges::transform(tokens, texts.begin(), &std::string::c_str);
    gguf_set_val_str(file_.get(), "tokenizer.ggml.model", "llama");
    gguf_set_arr_str(file_.get(), "tokenizer.ggml.tokens", texts.data(), texts.size());
    gguf_set_arr_data(file_.get(), "tokenizer.ggml.token_type", GGUF_TYPE_INT32, kinds.data(),
                      kinds.size());
  }

  void add_layer(uint32_t layer) {
    const std::string block = "blk." + std::to_string(layer) + ".";
    vector(block + "attn_norm.weight", m_.width, 0.8F, 1.2F);
    vector(block + "post_attention_norm.weight", m_.width, 0.8F, 1.2F);
    matrix(block + "ffn_gate", m_.width, m_.ffn_width);
    matrix(block + "ffn_up", m_.width, m_.ffn_width);
    matrix(block + "ffn_down", m_.ffn_width, m_.width);
    if ((layer + 1) % kAttentionInterval == 0) {
      add_attention(block);
    } else {
      add_delta_net(block);
    }
  }

  void add_attention(const std::string& block) {
    const int64_t queries = m_.attention_heads * m_.attention_dim;
    const int64_t keys = m_.attention_kv_heads * m_.attention_dim;
    matrix(block + "attn_q", m_.width, 2 * queries);
    matrix(block + "attn_k", m_.width, keys);
    matrix(block + "attn_v", m_.width, keys);
    matrix(block + "attn_output", queries, m_.width);
    vector(block + "attn_q_norm.weight", m_.attention_dim, 0.8F, 1.2F);
    vector(block + "attn_k_norm.weight", m_.attention_dim, 0.8F, 1.2F);
  }

  void add_delta_net(const std::string& block) {
    const int64_t values = m_.value_heads * m_.dim;
    const int64_t channels = 2 * m_.key_heads * m_.dim + values;
    matrix(block + "attn_qkv", m_.width, channels);
    matrix(block + "attn_gate", m_.width, values);
    matrix(block + "ssm_alpha", m_.width, m_.value_heads);
    matrix(block + "ssm_beta", m_.width, m_.value_heads);
    matrix(block + "ssm_out", values, m_.width);
    add(block + "ssm_conv1d.weight", GGML_TYPE_F32, kConvWidth, channels, -0.8F, 0.8F);
    vector(block + "ssm_dt.bias", m_.value_heads, -1, 1);
    vector(block + "ssm_a", m_.value_heads, -0.2F, -0.01F);  // slow decay, so that states matter
    vector(block + "ssm_norm.weight", m_.dim, 0.8F, 1.2F);
  }

  void vector(const std::string& name, int64_t size, float low, float high) {
    add(name, GGML_TYPE_F32, size, 1, low, high);
  }

  void matrix(const std::string& name, int64_t inputs, int64_t outputs) {
    const float range = std::sqrt(3.0F / static_cast<float>(inputs));
    add(name + ".weight", m_.type, inputs, outputs, -range, range);
  }

  void add(const std::string& name, ggml_type type, int64_t columns, int64_t rows, float low,
           float high) {
    ggml_tensor* t = ggml_new_tensor_2d(tensors_.get(), type, columns, rows);
    ggml_set_name(t, name.c_str());
    char* data = weights_.emplace_back(ggml_nbytes(t)).data();
    t->data = data;
    std::vector<float> row(columns);
    for (int64_t r = 0; r < rows; ++r) {
      for (float& x : row) x = ggml_test::uniform(random_, low, high);
      ggml_quantize_chunk(type, row.data(), data + r * t->nb[1], 0, 1, columns, nullptr);
    }
    gguf_add_tensor(file_.get(), t);
  }

  const Model& m_;
  std::mt19937 random_{35};
  std::vector<std::vector<char>> weights_;
  std::unique_ptr<gguf_context, decltype(&gguf_free)> file_{gguf_init_empty(), gguf_free};
  std::unique_ptr<ggml_context, decltype(&ggml_free)> tensors_{
      ggml_init({1024 * ggml_tensor_overhead(), nullptr, true}), ggml_free};
};

}  // namespace

int main(int argc, char** argv) {
  for (const Model& model : kModels) {
    if (argc == 3 && model.name == argv[1]) return Writer(model).write(argv[2]) ? 0 : 1;
  }
  std::fputs("usage: ggml_write_model tiny|0.8b|4b|0.8b-layers|4b-layers OUT.gguf\n", stderr);
  return 2;
}
