#include "device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

// Addresses are never used twice, so a stale one is always caught.
constexpr size_t kRange = size_t{1} << 38;
constexpr char kUnwritten = char(0xCD);

struct Block {
  CUctx_st* context;
  size_t bytes;
};

std::map<uintptr_t, Block> blocks;

// The first half holds the addresses, and the second half their contents.
uintptr_t range_start() {
  static void* start =
      mmap(nullptr, 2 * kRange, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return reinterpret_cast<uintptr_t>(start);
}

size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

// A block ends as close to an unmapped page as its alignment allows.
struct Pages {
  Pages(uintptr_t address, size_t bytes)
      : size(round_up(bytes, getpagesize())),
        first(reinterpret_cast<char*>(address + kRange + round_up(bytes, 256) - size)) {}
  size_t size;
  char* first;
};

}  // namespace

void CUstream_st::run_up_to(size_t position) {
  while (done < position) {
    const std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    ++done;
    if (context->error == CUDA_SUCCESS) task();
  }
}

CUresult refuse(CUresult status, const char* reason) {
  std::fprintf(stderr, "stand-in: %s\n", reason);
  return status;
}

CUresult invalidate(CUgraph_st& capture, const char* reason) {
  capture.is_invalid = true;
  return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, reason);
}

long setting(const char* variable, long otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atol(text) : otherwise;
}

bool is_device_address(uintptr_t address) { return address - range_start() < kRange; }

uintptr_t allocate_block(CUctx_st* context, size_t bytes) {
  static size_t used = 0;
  used += getpagesize() + round_up(bytes, getpagesize());
  const uintptr_t address = range_start() + used - round_up(bytes, 256);
  const Pages pages(address, bytes);
  if (used >= kRange || mprotect(pages.first, pages.size, PROT_READ | PROT_WRITE) != 0)
    std::abort();
  std::memset(pages.first, kUnwritten, pages.size);
  blocks[address] = {context, bytes};
  return address;
}

size_t retire_block(uintptr_t address) {
  const auto block = blocks.extract(address);
  return block ? block.mapped().bytes : 0;
}

bool release_block(uintptr_t address, size_t bytes) {
  const Pages pages(address, bytes);
  char* data = reinterpret_cast<char*>(address + kRange);
  const auto is_unwritten = [](char byte) { return byte == kUnwritten; };
  const bool is_intact = std::all_of(std::max(pages.first, data - 256), data, is_unwritten) &&
                         std::all_of(data + bytes, pages.first + pages.size, is_unwritten);
  mmap(pages.first, pages.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED,
       -1, 0);
  return is_intact;
}

char* resolve(CUctx_st* context, uintptr_t address, size_t bytes) {
  if (own_capture != nullptr) own_capture->addresses.push_back(address);
  auto next = blocks.upper_bound(address);
  if (next == blocks.begin()) return nullptr;
  const auto& [start, block] = *--next;
  const bool fits = block.context == context && address + bytes <= start + block.bytes;
  return fits ? reinterpret_cast<char*>(address + kRange) : nullptr;
}
