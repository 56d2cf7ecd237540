// Memory for what does not outlive a run of a plan: its intermediate values, and kernels' scratch.
#pragma once

#include <cstddef>

namespace oarlock {

// As `allocate_block` and `free_block`. A block is cut from the room that dead ones have left,
// whatever their sizes were. So a run touches about as much memory as it has alive at once, new
// lengths add no new sizes to the cache, and equal runs get equal addresses. A block that does
// outlive its run is safe, and only keeps its region from going back to the cache.
void* allocate_transient(size_t bytes);
void free_transient(void* block, size_t bytes);

}  // namespace oarlock
