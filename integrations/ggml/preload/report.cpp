#include "report.hpp"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

namespace gdn::ggml {
namespace {

std::atomic<long long> prompt_nodes = 0;
std::atomic<long long> single_token_nodes = 0;
std::atomic<int> most_fused_layers = 0;

void sign_receipt() {
  const char* path = std::getenv("GDNKIT_GGML_RECEIPT");
  std::FILE* receipt = path != nullptr ? std::fopen(path, "a") : nullptr;
  if (receipt == nullptr) return;
  std::fputc('\n', receipt);
  std::fclose(receipt);
}

}  // namespace

void fail(const std::string& message) {
  std::fprintf(stderr, "gdnkit: %s\n", message.c_str());
  std::_Exit(2);
}

void say_once(const std::string& message) {
  static std::mutex mutex;
  static auto& said = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (said.insert(message).second) std::fprintf(stderr, "gdnkit: %s\n", message.c_str());
}

void count_computed_node(int64_t tokens) {
  if ((tokens == 1 ? single_token_nodes : prompt_nodes)++ == 0) sign_receipt();
}

// The caller holds a lock.
void count_fused_graph(int layers) {
  if (layers > most_fused_layers) most_fused_layers = layers;
}

void print_statistics() {
  std::fprintf(stderr, "gdnkit: computed %lld nodes of several tokens and %lld of one token\n",
               prompt_nodes.load(), single_token_nodes.load());
  std::fprintf(stderr, "gdnkit: fused %d layers\n", most_fused_layers.load());
}

}  // namespace gdn::ggml
