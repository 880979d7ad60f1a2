#include "gpu/emulator/machine.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "gpu/platform/emulator.hpp"

namespace gdn::gpu::emulator {
namespace {

namespace context = boost::context;

constexpr int kMaxLanes = 64;
constexpr int kCopyBytes = 16;
constexpr int kPoison = 0xff;  // NaN as any float, and -1 as any index
constexpr size_t kStackBytes = size_t{128} << 10;
constexpr size_t kSharedCapacity = size_t{256} << 10;

enum class State { kReady, kAtInstruction, kAtBarrier, kFinished };

struct Copy {
  void* to;
  const void* from;
  int group;
};

struct Thread {
  context::fiber fiber;
  context::fiber scheduler;
  Block block{};
  State state = State::kFinished;
  Instruction instruction = nullptr;
  int instruction_lanes = 0;
  void* operands = nullptr;
  std::vector<Copy> copies;
  int copy_groups = 0;

  void pause(State reason) {
    state = reason;
    scheduler = std::move(scheduler).resume();
  }
};

// Memory that is followed by a page which may not be touched.
class GuardedMemory {
 public:
  GuardedMemory() {
    auto* start = mmap(nullptr, 2 * kSharedCapacity, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (start == MAP_FAILED || mprotect(start, kSharedCapacity, PROT_READ | PROT_WRITE) != 0) {
      throw std::bad_alloc();
    }
    start_ = static_cast<std::byte*>(start);
  }
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory() { munmap(start_, 2 * kSharedCapacity); }

  [[nodiscard]] std::span<std::byte> last(size_t bytes) const {
    return {start_ + kSharedCapacity - bytes, bytes};
  }

 private:
  std::byte* start_;
};

class Machine {
 public:
  Thread* current = nullptr;
  const char* error = nullptr;
  int lanes = 0;
  std::span<std::byte> shared;
  BarrierFilter barrier_filter;

  void run(const Grid& grid, const KernelCall& kernel) {
    kernel_ = &kernel;
    shared = memory_.last(round_up(grid.shared_bytes, 16));
    while (std::ssize(threads_) < grid.threads) add_thread();
    std::vector<int64_t> blocks(grid.blocks);
    std::iota(blocks.begin(), blocks.end(), kernel.first_block);
    std::shuffle(blocks.begin(), blocks.end(), random_);
    for (const int64_t index : blocks) {
      run_block(index, grid.threads);
      if (error != nullptr) {
        threads_.clear();  // they stand in the middle of the kernel
        return;
      }
    }
  }

 private:
  void add_thread() {
    Thread& thread = *threads_.emplace_back(std::make_unique<Thread>());
    const auto serve = [this, &thread](context::fiber&& scheduler) -> context::fiber {
      thread.scheduler = std::move(scheduler);
      while (true) {
        kernel_->function(kernel_->arguments, thread.block);
        if (!thread.copies.empty()) fault("emulator: a thread ended with copies under way");
        thread.pause(State::kFinished);
      }
    };
    thread.fiber = {std::allocator_arg, context::protected_fixedsize_stack(kStackBytes), serve};
  }

  void run_block(int64_t index, int count) {
    std::ranges::fill(shared, std::byte{kPoison});
    const auto threads = std::span(threads_).first(count);
    for (int i = 0; i < count; ++i) threads[i]->block = {index, i, count, shared.data()};
    std::vector<int> warps(count / lanes);
    std::iota(warps.begin(), warps.end(), 0);
    int waiting = 0;
    do {
      for (const auto& thread : threads) thread->state = State::kReady;
      std::shuffle(warps.begin(), warps.end(), random_);
      for (const int warp : warps) run_warp(threads.subspan(warp * lanes, lanes));
      waiting = 0;
      for (const auto& thread : threads) waiting += thread->state == State::kAtBarrier ? 1 : 0;
    } while (waiting == count && error == nullptr);
    if (waiting != 0) fault("emulator: only some of a block's threads reached a barrier");
  }

  // Until each lane has finished or stands at a barrier.
  void run_warp(std::span<const std::unique_ptr<Thread>> warp) {
    for (bool again = true; again && error == nullptr;) {
      const auto scramble = static_cast<int>(random_() % lanes);
      for (int i = 0; i < lanes; ++i) {
        current = warp[i ^ scramble].get();
        if (current->state == State::kReady) current->fiber = std::move(current->fiber).resume();
      }
      again = false;
      for (int lane = 0; lane < lanes && error == nullptr; ++lane) {
        if (warp[lane]->state != State::kAtInstruction) continue;
        const int width = warp[lane]->instruction_lanes;
        execute(warp.subspan(lane / width * width, width), warp[lane]->instruction);
        again = true;
      }
    }
  }

  static void execute(std::span<const std::unique_ptr<Thread>> group, Instruction instruction) {
    void* operands[kMaxLanes];
    for (size_t lane = 0; lane < group.size(); ++lane) {
      Thread& thread = *group[lane];
      if (thread.state != State::kAtInstruction || thread.instruction != instruction) {
        return fault("emulator: only some lanes reached an instruction that needs them all");
      }
      operands[lane] = thread.operands;
      thread.state = State::kReady;
    }
    instruction({operands, group.size()});
  }

  const KernelCall* kernel_ = nullptr;
  std::vector<std::unique_ptr<Thread>> threads_;
  GuardedMemory memory_;
  std::minstd_rand random_;
};

thread_local Machine machine;
thread_local int64_t launches = 0;

bool has_injected_fault() {
  const char* text = std::getenv("GDNKIT_EMULATOR_FAULT");
  const int64_t first_to_fail = text != nullptr ? std::strtoll(text, nullptr, 10) : 0;
  return first_to_fail > 0 && launches >= first_to_fail;
}

}  // namespace

const char* run_grid(const DeviceTraits& device, const Grid& grid, int max_threads,
                     const KernelCall& kernel) {
  if (grid.blocks < 1 || grid.blocks > device.max_blocks) return "emulator: bad number of blocks";
  if (grid.threads < 1 || grid.threads > max_threads || grid.threads % device.lanes != 0) {
    return "emulator: bad number of threads in a block";
  }
  if (grid.shared_bytes > device.shared_bytes) return "emulator: too much shared memory";
  if (kernel.first_block == 0) ++launches;
  if (has_injected_fault()) return "emulator: a kernel faulted, as GDNKIT_EMULATOR_FAULT asks";
  try {
    machine.error = nullptr;
    machine.lanes = device.lanes;
    machine.run(grid, kernel);
    return machine.error;
  } catch (const std::bad_alloc&) {
    return "emulator: out of memory";
  }
}

void execute_together(Instruction instruction, int lanes, void* operands) {
  if (lanes > machine.lanes) return fault("emulator: an instruction is wider than the warp");
  Thread& thread = *machine.current;
  thread.instruction = instruction;
  thread.instruction_lanes = lanes;
  thread.operands = operands;
  thread.pause(State::kAtInstruction);
}

int64_t launch_count() { return launches; }

int warp_lanes() { return machine.lanes; }

bool is_in_shared_memory(const void* address, size_t bytes) {
  const auto offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(machine.shared.data());
  return offset < machine.shared.size() && offset + bytes <= machine.shared.size();
}

void filter_barriers(BarrierFilter filter) { machine.barrier_filter = std::move(filter); }

void fault(const char* message) {
  if (machine.error == nullptr) machine.error = message;
}

void barrier(const char* file, int line) {
  if (machine.barrier_filter && !machine.barrier_filter(file, line)) return;
  machine.current->pause(State::kAtBarrier);
}

void subwarp_barrier(const char* file, int line) {
  if (machine.barrier_filter && !machine.barrier_filter(file, line)) return;
  execute_together([](std::span<void* const>) {}, kSubwarp, nullptr);
}

void start_copy(void* to, const void* from) {
  check_alignment(to, kCopyBytes);
  check_alignment(from, kCopyBytes);
  if (!is_in_shared_memory(to, kCopyBytes) || is_in_shared_memory(from, kCopyBytes)) {
    return fault("emulator: a copy does not go from global to shared memory");
  }
  std::memset(to, kPoison, kCopyBytes);
  machine.current->copies.push_back({to, from, machine.current->copy_groups});
}

void close_copy_group() { ++machine.current->copy_groups; }

void finish_copies(int pending_groups) {
  const int first_pending = machine.current->copy_groups - pending_groups;
  std::erase_if(machine.current->copies, [&](const Copy& copy) {
    if (copy.group >= first_pending) return false;
    std::memcpy(copy.to, copy.from, kCopyBytes);
    return true;
  });
}

}  // namespace gdn::gpu::emulator
