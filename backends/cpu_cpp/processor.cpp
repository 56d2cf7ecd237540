// oarlock_cpu._processor: which of the kernel libraries this processor can run.
#include <Python.h>

namespace {

// The flags here are those that CMakeLists.txt compiles each library with.
PyObject* instruction_sets(PyObject* /*module*/, PyObject* /*unused*/) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl")) {
      return Py_BuildValue("[sss]", "baseline", "avx2", "avx512");
    }
    return Py_BuildValue("[ss]", "baseline", "avx2");
  }
#endif
  return Py_BuildValue("[s]", "baseline");
}

PyMethodDef methods[] = {{"instruction_sets", instruction_sets, METH_NOARGS, nullptr}, {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_processor", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python fixes this name.
PyMODINIT_FUNC PyInit__processor() { return PyModuleDef_Init(&definition); }
