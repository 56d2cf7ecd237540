// CUDA graphs: many launches, made with one call.
#pragma once

#include <map>

#include "runtime/gpu.h"

namespace oarlock_cuda {

// Working memory for the kernels of a graph. They reuse one another's, and it lasts with the graph.
class GraphScratch final : public Allocator {
 public:
  explicit GraphScratch(Memory& memory) : memory_(memory) {}
  GraphScratch(const GraphScratch&) = delete;
  GraphScratch& operator=(const GraphScratch&) = delete;
  ~GraphScratch();

  void* allocate(size_t bytes) override;
  void free(void* data, size_t bytes) override;

 private:
  struct Block {
    void* data;
    bool is_taken;
  };

  Memory& memory_;
  std::multimap<size_t, Block> blocks_;  // By size.
};

// Its device's context must be current whenever it is used or destroyed.
class Graph {
 public:
  // Captures what `queue` launches. Throws if that fails, or if graphs are turned off.
  Graph(Gpu& gpu, OarlockQueue queue, void* context);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { driver_.destroy_executable(executable_); }

  void launch();

 private:
  const Driver& driver_ = driver();
  Gpu& gpu_;
  GraphScratch scratch_;
  Handle executable_ = nullptr;
  bool may_fault_ = false;
};

}  // namespace oarlock_cuda
