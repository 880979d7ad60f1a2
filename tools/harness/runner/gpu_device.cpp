// A GPU's memory and stream. CUDA and HIP differ only in a prefix, so this is compiled for each.
#include <algorithm>
#include <gdnkit/gdn.hpp>

#include "harness/runner/device.hpp"

#if defined(GDNKIT_HARNESS_HIP)
#include <hip/hip_runtime_api.h>
#define GPU(name) hip##name
#elif defined(GDNKIT_HARNESS_CUDA)
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#endif

#ifdef GPU
namespace harness {
namespace {

void check(GPU(Error_t) error) {
  if (error == GPU(Success)) return;
  throw gdnkit::Error(error == GPU(ErrorMemoryAllocation) ? GDN_OUT_OF_MEMORY : GDN_DEVICE_ERROR,
                      GPU(GetErrorString)(error));
}

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

bool is_kernel(GPU(GraphNode_t) node) {
  GPU(GraphNodeType) type{};
  check(GPU(GraphNodeGetType)(node, &type));
  return type == GPU(GraphNodeTypeKernel);
}

class Gpu final : public Device {
 public:
  // The stream is left to the runtime, which may be gone before static objects are.
  Gpu() { check(GPU(StreamCreateWithFlags)(&stream_, GPU(StreamNonBlocking))); }

  Memory allocate(size_t bytes, Guard /*guard*/) override {
    void* memory = nullptr;
    check(GPU(Malloc)(&memory, bytes > 0 ? bytes : 1));
    return {static_cast<std::byte*>(memory),
            [](std::byte* start) { static_cast<void>(GPU(Free)(start)); }};
  }

  size_t free_bytes() override {
    size_t free = 0;
    size_t total = 0;
    check(GPU(MemGetInfo)(&free, &total));
    return free;
  }

  void upload(void* to, const void* from, size_t bytes) override {
    transfer(to, from, bytes, GPU(MemcpyHostToDevice));
    synchronize();
  }

  void download(void* to, const void* from, size_t bytes) override {
    transfer(to, from, bytes, GPU(MemcpyDeviceToHost));
    synchronize();
  }

  void copy(void* to, const void* from, size_t bytes) override {
    transfer(to, from, bytes, GPU(MemcpyDeviceToDevice));
  }

  void synchronize() override { check(GPU(StreamSynchronize)(stream_)); }
  void* stream() override { return stream_; }

  Work capture(const Work& work) override {
    GPU(GraphExec_t) executable = nullptr;
    check(GPU(GraphInstantiateWithFlags)(&executable, record(work).get(), 0));
    const Owned<GPU(GraphExec_t)> owned(
        executable, [](GPU(GraphExec_t) done) { static_cast<void>(GPU(GraphExecDestroy)(done)); });
    return [this, owned] { check(GPU(GraphLaunch)(owned.get(), stream_)); };
  }

  int64_t count_launches(const Work& work) override {
    work();
    const Owned<GPU(Graph_t)> graph = record(work);
    size_t count = 0;
    check(GPU(GraphGetNodes)(graph.get(), nullptr, &count));
    std::vector<GPU(GraphNode_t)> nodes(count);
    if (count > 0) check(GPU(GraphGetNodes)(graph.get(), nodes.data(), &count));
    return std::count_if(nodes.begin(), nodes.end(), is_kernel);
  }

 private:
  Owned<GPU(Graph_t)> record(const Work& work) {
    check(GPU(StreamBeginCapture)(stream_, GPU(StreamCaptureModeGlobal)));
    GPU(Graph_t) graph = nullptr;
    try {
      work();
    } catch (...) {
      static_cast<void>(GPU(StreamEndCapture)(stream_, &graph));
      throw;
    }
    check(GPU(StreamEndCapture)(stream_, &graph));
    return {graph, [](GPU(Graph_t) done) { static_cast<void>(GPU(GraphDestroy)(done)); }};
  }

  void transfer(void* to, const void* from, size_t bytes, GPU(MemcpyKind) kind) {
    if (bytes > 0) check(GPU(MemcpyAsync)(to, from, bytes, kind, stream_));
  }

  GPU(Stream_t) stream_ = nullptr;
};

}  // namespace

Device& GPU(_device)() {
  static Gpu gpu;
  return gpu;
}

}  // namespace harness
#endif
