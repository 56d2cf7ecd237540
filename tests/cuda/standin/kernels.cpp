#include "kernels.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "device.h"

namespace {

const HostKernel* kernel_in(const std::string& path, const char* name) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) return refuse(CUDA_ERROR_UNKNOWN, dlerror()), nullptr;
  return static_cast<const HostKernel*>(dlsym(library, name));
}

std::string source_of(const std::string& name, const void* launcher) {
  Dl_info info;
  dladdr(launcher, &info);
  void* list = dlsym(dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD), "oarlock_cuda_sources");
  std::istringstream sources(reinterpret_cast<const char* (*)()>(list)());
  for (std::string source; std::getline(sources, source, '\f');) {
    if (source.find("OARLOCK_KERNEL(" + name + ",") != std::string::npos) return source;
  }
  return {};
}

// Other threads and processes may be compiling it too.
bool compile(const std::string& source, const std::string& path) {
  const std::string partial = path + "." + std::to_string(gettid());
  std::string quoted = "'";
  for (const char letter : partial) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  FILE* compiler = popen((std::getenv("STANDIN_COMPILER") + (" -o " + quoted + "'")).c_str(), "we");
  if (compiler == nullptr) return false;
  std::fputs(source.c_str(), compiler);
  return pclose(compiler) == 0 && std::rename(partial.c_str(), path.c_str()) == 0;
}

}  // namespace

const HostKernel* find_kernel(const char* name, const void* launcher) {
  std::istringstream paths(std::getenv("STANDIN_KERNELS"));
  for (std::string path; std::getline(paths, path, ':') && !path.empty();) {
    if (const HostKernel* kernel = kernel_in(path, name)) return kernel;
  }
  const std::string source = source_of(name, launcher);
  if (source.empty()) return nullptr;
  const size_t start = source.find('"') + 1;
  const std::string header = source.substr(start, source.find('"', start) - start);
  const std::string path = std::getenv("STANDIN_BUILT") + ("/" + header + "/") +
                           std::to_string(std::hash<std::string>()(source)) + ".so";
  return access(path.c_str(), F_OK) == 0 || compile(source, path) ? kernel_in(path, name) : nullptr;
}
