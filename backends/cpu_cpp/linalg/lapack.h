// LAPACK's routines for any element type, through its C interface.
#pragma once

#include "matrix.h"
#include "openblas.h"

namespace oarlock_cpu::lapack {

// A routine's name for real elements, and for complex ones.
struct Routine {
  const char* real;
  const char* complex;
};

inline constexpr Routine kGetrf{"getrf", "getrf"};
inline constexpr Routine kGetrs{"getrs", "getrs"};
inline constexpr Routine kPotrf{"potrf", "potrf"};
inline constexpr Routine kGeqrf{"geqrf_work", "geqrf_work"};
inline constexpr Routine kOrgqr{"orgqr_work", "ungqr_work"};
inline constexpr Routine kSyevd{"syevd_work", "heevd_work"};
inline constexpr Routine kGesdd{"gesdd_work", "gesdd_work"};
inline constexpr Routine kGeev{"geev", "geev"};

// The arguments must have exactly the types that LAPACKE declares. Returns its `info`, which is
// positive if the matrix does not suit the routine.
template <class T, const Routine& routine, class... Arguments>
int call(Arguments... arguments) {
  constexpr int kColumnMajor = 102;
  constexpr int kOutOfMemory = -1010;
  constexpr char kPrefix = "sdcz"[2 * kHasParts<T> + std::is_same_v<RealOf<T>, double>];
  static const auto function = reinterpret_cast<int (*)(int, Arguments...)>(openblas_function(
      std::string("LAPACKE_") + kPrefix + (kHasParts<T> ? routine.complex : routine.real)));
  const int info = function(kColumnMajor, arguments...);
  if (info == kOutOfMemory) throw std::bad_alloc();
  if (info < 0) throw Failure{OARLOCK_RUNTIME_ERROR, "LAPACK refused an argument"};
  return info;
}

}  // namespace oarlock_cpu::lapack
