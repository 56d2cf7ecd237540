#include "block.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>

Index threadIdx, blockIdx;

namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kStackBytes =
    65536 + 320;  // Not a power of two, so that stacks share no cache set.

enum class Stop { kDone, kBarrier, kShuffle, kBallot };

struct Fiber {
  jmp_buf resume;
  bool is_started;
  Stop stop;
  unsigned value;
  int partner_bits;
};

Fiber fibers[1024];
jmp_buf scheduler;
const HostKernel* running;
const void* running_arguments;

[[gnu::noinline]] void stop_at(Stop stop) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.stop = stop;
  if (_setjmp(fiber.resume) == 0) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    running->run(running_arguments);
    stop_at(Stop::kDone);
  }
}

// setcontext makes a system call, so it only starts a fiber.
[[gnu::noinline]] void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {new char[kStackBytes], 0, kStackBytes};
  makecontext(&context, serve, 0);
  fiber.is_started = true;
  setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler) != 0) return;
  if (!fibers[threadIdx.x].is_started) start(fibers[threadIdx.x]);
  _longjmp(fibers[threadIdx.x].resume, 1);
}

bool stop_alike(const Fiber* first, unsigned count) {
  return std::all_of(first, first + count,
                     [&](const Fiber& fiber) { return fiber.stop == first->stop; });
}

bool run_warp(unsigned first, bool backwards) {
  Fiber* lanes = fibers + first;
  for (;;) {
    for (unsigned i = 0; i < kWarp; ++i) resume(first + (backwards ? kWarp - 1 - i : i));
    if (!stop_alike(lanes, kWarp)) return false;
    if (lanes->stop != Stop::kShuffle && lanes->stop != Stop::kBallot) return true;
    unsigned values[kWarp], votes = 0;
    for (unsigned i = 0; i < kWarp; ++i) {
      values[i] = lanes[(i ^ lanes[i].partner_bits) % kWarp].value;
      votes |= lanes[i].value << i;
    }
    for (unsigned i = 0; i < kWarp; ++i)
      lanes[i].value = lanes->stop == Stop::kBallot ? votes : values[i];
  }
}

}  // namespace

void standin_barrier() { stop_at(Stop::kBarrier); }

unsigned standin_shuffle(unsigned value, int bits) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.value = value;
  fiber.partner_bits = bits;
  stop_at(Stop::kShuffle);
  return fiber.value;
}

unsigned standin_ballot(bool vote) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.value = vote;
  stop_at(Stop::kBallot);
  return fiber.value;
}

const char* run_grid(const HostKernel& kernel, const void* arguments, unsigned blocks,
                     unsigned threads, bool backwards) {
  running = &kernel;
  running_arguments = arguments;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    do {
      for (unsigned first = 0; first < threads; first += kWarp) {
        if (!run_warp(backwards ? threads - kWarp - first : first, backwards))
          return "part of a warp missed a shuffle or a barrier";
      }
      if (!stop_alike(fibers, threads)) return "part of a block missed a barrier";
    } while (fibers[0].stop != Stop::kDone);
  }
  return nullptr;
}
