// A work-stealing pool. Each thread starts on its own share of the loop, which keeps data in one
// core's cache from op to op, and then steals from the others. The caller waits only for ranges
// that a worker has begun, so a sleeping or preempted worker delays nothing.
#include "runtime/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace oarlock {
namespace {

// Long enough to bridge the Python between two ops, since waking a thread takes tens of
// microseconds.
constexpr std::chrono::microseconds kSpinTime{300};
constexpr int64_t kRangesPerThread = 16;

// Spins on `done` briefly, then yields the core.
template <class Done>
bool poll(Done done) {
  for (int i = 0; i < 256; ++i) {
    if (done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  std::this_thread::yield();
  return done();
}

class Pool {
 public:
  bool try_run(int threads, int64_t count, int64_t grain, OarlockLoopBody body, void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_workers(threads - 1);
    const int64_t grains = (count - 1) / grain + 1;
    threads = int(std::min<int64_t>({threads, workers_ + 1, grains}));
    const int64_t step = std::max<int64_t>(1, grains / (threads * kRangesPerThread)) * grain;
    const int64_t ranges = (count - 1) / step + 1;
    for (int i = 0; i < threads; ++i) {
      shares_[i].next.store(ranges * i / threads, std::memory_order_relaxed);
      shares_[i].end = ranges * (i + 1) / threads;
    }
    loop_ = {body, context, count, step, threads};

    invited_.store(threads, std::memory_order_relaxed);
    state_.store(((state_.load(std::memory_order_relaxed) & kSerialBits) + kSerial) | kOpen);
    if (sleepers_.load() > 0) {
      const std::lock_guard lock(sleep_mutex_);
      wake_.notify_all();
    }
    work(0);
    state_.fetch_and(~kOpen);
    while (!poll([&] { return (state_.load() & kInsideBits) == 0; })) {
    }
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  // `state_` packs the loop's serial number, whether it may be joined, and how many are inside.
  static constexpr uint64_t kInsideBits = 0xffff;
  static constexpr uint64_t kOpen = 0x10000;
  static constexpr uint64_t kSerial = 0x20000;
  static constexpr uint64_t kSerialBits = ~(kSerial - 1);

  struct Loop {
    OarlockLoopBody body;
    void* context;
    int64_t count;
    int64_t step;
    int threads;
  };
  struct alignas(64) Share {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  void start_workers(int wanted) {
    try {
      for (; workers_ < wanted; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // The system has no more threads to give: work with those that started.
    }
  }

  void work(int worker) {
    if (worker >= loop_.threads) return;
    for (int i = 0; i < loop_.threads; ++i) {
      Share& share = shares_[(worker + i) % loop_.threads];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t range = share.next.fetch_add(1, std::memory_order_relaxed);
        if (range >= share.end) break;
        const int64_t begin = range * loop_.step;
        loop_.body(loop_.context, begin, std::min(begin + loop_.step, loop_.count), worker);
      }
    }
  }

  [[noreturn]] void serve(int worker) {
    uint64_t served = 0;
    const auto called = [&] {
      return (state_.load() & kSerialBits) != served &&
             worker < invited_.load(std::memory_order_relaxed);
    };
    for (;;) {
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      while (!poll(called)) {
        if (std::chrono::steady_clock::now() < deadline) continue;
        std::unique_lock lock(sleep_mutex_);
        ++sleepers_;
        wake_.wait(lock, called);
        --sleepers_;
      }
      uint64_t state = state_.load();
      while ((state & kOpen) != 0 && !state_.compare_exchange_weak(state, state + 1)) {
      }
      served = state & kSerialBits;
      if ((state & kOpen) != 0) {
        work(worker);
        state_.fetch_sub(1);
      }
    }
  }

  std::array<Share, kMaxThreads> shares_;
  alignas(64) std::atomic<uint64_t> state_{0};
  std::atomic<int> invited_{0};
  Loop loop_{};
  alignas(64) std::atomic<bool> busy_{false};
  std::atomic<int> sleepers_{0};
  int workers_ = 0;
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
};

std::atomic<int> configured_threads{1};

// Never destroyed: workers wait in it until the process ends. A forked child has none of those
// workers, so it starts over with a new pool.
Pool*& pool() {
  static Pool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { pool() = new Pool; });
    return new Pool;
  }();
  return instance;
}

}  // namespace

void set_thread_count(int count) { configured_threads = std::clamp(count, 1, kMaxThreads); }

int thread_count() { return configured_threads.load(std::memory_order_relaxed); }

void parallel_for(int threads, int64_t count, int64_t grain, OarlockLoopBody body, void* context) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  if (threads < 2 || count <= grain || !pool()->try_run(threads, count, grain, body, context)) {
    body(context, 0, count, 0);
  }
}

}  // namespace oarlock
