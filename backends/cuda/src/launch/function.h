// Kernels, which are compiled and loaded when they are first launched.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/gpu.h"

namespace oarlock_cuda {

// From this many elements on, a layout is worth compiling a kernel of its own for.
inline constexpr i64 kWorthAKernel = 1 << 18;

// Never destroyed.
class Function {
 public:
  // `type` is a struct of the file `header` in oarlock_cuda/kernels, and `definition` is any
  // generated code that it needs. Equal types share one Function.
  static Function& named(const std::string& header, const std::string& type,
                         const std::string& definition = {});
  // The source of every kernel named so far, each ended by a form feed.
  static std::string all_sources();

  void launch(const Gpu& gpu, i64 blocks, const void* arguments, size_t bytes);

 private:
  static std::map<std::string, Function>& all();
  static inline std::mutex all_lock_;
  std::string entry_point() const;
  std::string source() const;
  Handle load(const Gpu& gpu) const;

  std::string header_;
  std::string type_;
  std::string definition_;
  std::atomic<Handle> loaded_[kMostGpus] = {};
};

template <class Arguments>
class Kernel {
 public:
  Kernel() = default;
  Kernel(const std::string& header, const std::string& type)
      : function_(&Function::named(header, type)) {}

  // Requires at least one block.
  void launch(const Gpu& gpu, i64 blocks, const Arguments& arguments) const {
    function_->launch(gpu, blocks, &arguments, sizeof arguments);
  }

 private:
  Function* function_ = nullptr;
};

// All zeros, its padding too, so that what a launch copies is always the same.
template <class Arguments>
struct Cleared : Arguments {
  Cleared() { __builtin_memset(static_cast<Arguments*>(this), 0, sizeof(Arguments)); }
};

inline std::string joined(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ", ") + item;
  return text;
}

// Spells `name<arguments...>`.
template <class... Strings>
std::string instance(const std::string& name, const std::string& first, const Strings&... rest) {
  return name + "<" + (first + ... + (", " + std::string(rest))) + ">";
}

}  // namespace oarlock_cuda
