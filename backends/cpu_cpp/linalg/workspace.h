// LAPACK's working memory, whose size it counts in an int.
#pragma once

#include <climits>
#include <cstdlib>
#include <limits>
#include <memory>

#include "matrix.h"
#include "openblas.h"

namespace oarlock_cpu {

inline void require_in_reach(double count) {
  if (count > INT_MAX) {
    throw Failure{OARLOCK_VALUE_ERROR, "the matrix is too large for LAPACK's 32-bit indices"};
  }
}

// Uninitialised, since LAPACK may ask for far more than it touches.
template <class T>
class Workspace {
 public:
  explicit Workspace(double count) : size(checked(count)), items_(std::malloc(size * sizeof(T))) {
    if (!items_) throw std::bad_alloc();
  }

  T* data() const { return static_cast<T*>(items_.get()); }

  const int size;

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  static int checked(double count) {
    require_in_reach(count);
    return std::max(int(count), 1);
  }

  std::unique_ptr<void, Free> items_;
};

// Calls `run(work, size)` to ask for the best size, and then with that much. The answer may have
// overflowed, and in that case the routine makes do with `least`.
template <class T, class Run>
int with_workspace(double least, Run run) {
  T answer{};
  run(&answer, -1);
  // It comes as a floating-point number, which may have been rounded down.
  const double best = std::real(answer) * (1 + double{std::numeric_limits<RealOf<T>>::epsilon()});
  const Workspace<T> work(best > least && best <= INT_MAX ? best : least);
  return run(work.data(), work.size);
}

}  // namespace oarlock_cpu
