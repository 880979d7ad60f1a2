// A thin C++ wrapper over gdn.h: structs that start at their defaults, an owning plan, exceptions.
#pragma once

#include <gdnkit/gdn.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace gdnkit {

class Error : public std::runtime_error {
 public:
  Error(gdn_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  [[nodiscard]] gdn_status status() const { return status_; }

 private:
  gdn_status status_;
};

inline void check(gdn_status status) {
  if (status != GDN_OK) throw Error(status, gdn_last_error());
}

struct Config : gdn_config {
  Config() : gdn_config() { gdn_config_init(this, sizeof(gdn_config)); }

  Config& set(const std::string& name, const std::string& value) {
    check(gdn_config_set(this, name.c_str(), value.c_str()));
    return *this;
  }
};

struct Call : gdn_call {
  Call() : gdn_call() { gdn_call_init(this, sizeof(gdn_call)); }
};

struct Context : gdn_context {
  Context() : gdn_context() { gdn_context_init(this, sizeof(gdn_context)); }
};

struct Limits : gdn_limits {
  Limits() : gdn_limits() { gdn_limits_init(this, sizeof(gdn_limits)); }

  Limits& cover(const gdn_call& call) {
    check(gdn_limits_cover(this, &call));
    return *this;
  }
};

struct KernelInfo : gdn_kernel_info {
  KernelInfo() : gdn_kernel_info() { gdn_kernel_info_init(this, sizeof(gdn_kernel_info)); }
};

inline gdn_view dense_view(const void* data, std::size_t bytes, gdn_dtype dtype,
                           std::initializer_list<std::int64_t> shape) {
  return gdn_dense_view(data, bytes, dtype, static_cast<std::int32_t>(shape.size()), shape.begin());
}

inline std::vector<KernelInfo> kernels() {
  std::vector<KernelInfo> all(static_cast<std::size_t>(gdn_kernel_count()));
  std::int32_t index = 0;
  for (KernelInfo& info : all) check(gdn_kernel_at(index++, &info));
  return all;
}

class Plan {
 public:
  explicit Plan(const gdn_config& config) {
    gdn_plan* plan = nullptr;
    check(gdn_plan_create(&config, &plan));
    plan_.reset(plan, gdn_plan_destroy);
  }

  [[nodiscard]] const gdn_plan* get() const { return plan_.get(); }

  [[nodiscard]] KernelInfo kernel_for(std::int64_t length) const {
    KernelInfo info;
    check(gdn_kernel_for(get(), length, &info));
    return info;
  }

  [[nodiscard]] KernelInfo kernel_for_operation(gdn_operation operation, std::int64_t length,
                                                bool tree) const {
    KernelInfo info;
    check(gdn_kernel_for_operation(get(), operation, length, tree ? 1 : 0, &info));
    return info;
  }

  [[nodiscard]] std::array<gdn_view, 3> split_qkv(const gdn_view& fused, std::int32_t axis) const {
    gdn_view q{};
    gdn_view k{};
    gdn_view v{};
    check(gdn_split_qkv(get(), &fused, axis, &q, &k, &v));
    return {q, k, v};
  }

  [[nodiscard]] std::size_t workspace_size(const gdn_limits& limits) const {
    std::size_t bytes = 0;
    check(gdn_workspace_size(get(), &limits, &bytes));
    return bytes;
  }

  [[nodiscard]] std::size_t journal_size(const gdn_limits& limits) const {
    std::size_t bytes = 0;
    check(gdn_journal_size(get(), &limits, &bytes));
    return bytes;
  }

  [[nodiscard]] std::size_t slot_size(gdn_storage storage, std::int32_t deferred) const {
    std::size_t bytes = 0;
    check(gdn_slot_size(get(), storage, deferred, &bytes));
    return bytes;
  }

  void run(const gdn_call& call, const gdn_context& context) const {
    check(gdn_run(get(), &call, &context));
  }
  void verify(const gdn_call& call, const gdn_context& context) const {
    check(gdn_verify(get(), &call, &context));
  }
  void commit(const gdn_call& call, const gdn_context& context) const {
    check(gdn_commit(get(), &call, &context));
  }
  void convolve(const gdn_call& call, const gdn_context& context) const {
    check(gdn_convolve(get(), &call, &context));
  }
  void normalize(const gdn_call& call, const gdn_context& context) const {
    check(gdn_normalize(get(), &call, &context));
  }
  void copy_states(const gdn_call& call, const gdn_context& context) const {
    check(gdn_copy_states(get(), &call, &context));
  }
  void backward(const gdn_call& call, const gdn_context& context) const {
    check(gdn_backward(get(), &call, &context));
  }

 private:
  std::shared_ptr<const gdn_plan> plan_;
};

}  // namespace gdnkit
