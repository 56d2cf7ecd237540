#include "launch/function.h"

#include <cctype>

#include "runtime/services.h"

namespace oarlock_cuda {

std::map<std::string, Function>& Function::all() {
  static auto* functions = new std::map<std::string, Function>;
  return *functions;
}

Function& Function::named(const std::string& header, const std::string& type,
                          const std::string& definition) {
  const std::lock_guard lock(all_lock_);
  const auto [entry, is_new] = all().try_emplace(type);
  Function& function = entry->second;
  if (is_new) {
    function.header_ = header;
    function.type_ = type;
    function.definition_ = definition;
  }
  return function;
}

std::string Function::all_sources() {
  const std::lock_guard lock(all_lock_);
  std::string sources;
  for (const auto& [type, function] : all()) sources += function.source() + '\f';
  return sources;
}

// What profilers show: oarlock_Map_Add_f32_f32_f32, say.
std::string Function::entry_point() const {
  std::string name = "oarlock_";
  for (const char letter : type_) {
    if (std::isalnum(letter) != 0) {
      name += letter;
    } else if (name.back() != '_') {
      name += '_';
    }
  }
  if (name.back() == '_') name.pop_back();
  return name;
}

std::string Function::source() const {
  return "#include \"" + header_ + "\"\n" + definition_ + "OARLOCK_KERNEL(" + entry_point() + ", " +
         type_ + ")\n";
}

Handle Function::load(const Gpu& gpu) const {
  const std::string image = ask(services.compile, source(), gpu.architecture);
  Handle module = nullptr;
  Handle function = nullptr;
  check(driver().load_module(&module, image.data()), "load a kernel");
  check(driver().find_function(&function, module, entry_point().c_str()), "find a kernel");
  return function;
}

void Function::launch(const Gpu& gpu, i64 blocks, const void* arguments, size_t bytes) {
  if (blocks > INT32_MAX)
    throw Failure(OARLOCK_VALUE_ERROR, "the tensors are too large for one launch");
  // Racing threads each load it, because none may block here while it holds the GIL.
  std::atomic<Handle>& function = loaded_[gpu.index];
  if (function == nullptr) function = load(gpu);
  // The driver's markers for a buffer of parameters, its size, and the end.
  void* extra[] = {reinterpret_cast<void*>(1), const_cast<void*>(arguments),
                   reinterpret_cast<void*>(2), &bytes, nullptr};
  check(driver().launch(function, unsigned(blocks), 1, 1, kThreads, 1, 1, 0, gpu.stream, nullptr,
                        extra),
        "launch a kernel");
}

}  // namespace oarlock_cuda
