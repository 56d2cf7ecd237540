// The stand-in's graphs. device.h has the rules of a capture.
//
// STANDIN_INSTANTIATE_STATUS is what preparing a graph for launch returns.
#include "device.h"

struct CUgraphExec_st : CUgraph_st {};

extern "C" {
long standin_graphs = 0;  // Those that are alive, prepared or not.
long standin_graph_launches = 0;
long standin_graph_tasks = 0;  // Over all of those launches.
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return on_stream(handle, [&](CUstream_st& stream) {
    if (&stream == stream.context->streams[0])
      return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream is captured");
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED || own_capture != nullptr)
      return refuse(CUDA_ERROR_INVALID_VALUE, "that form of capture is not modelled");
    stream.finish();
    ++standin_graphs;
    return own_capture = stream.capture = new CUgraph_st{stream.context}, CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return on_any_stream(handle, [&](CUstream_st& stream) {
    if (stream.capture == nullptr || stream.capture != own_capture)
      return refuse(CUDA_ERROR_ILLEGAL_STATE, "this thread began no capture on that stream");
    *graph = stream.capture;
    own_capture = stream.capture = nullptr;
    (*graph)->tasks.swap(stream.tasks);
    if (!(*graph)->is_invalid) return CUDA_SUCCESS;
    cuGraphDestroy(*graph);
    return *graph = nullptr, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  if (const long status = setting("STANDIN_INSTANTIATE_STATUS", 0)) return CUresult(status);
  return in_context([&](CUcontext) {
    return ++standin_graphs, *executable = new CUgraphExec_st{*graph}, CUDA_SUCCESS;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return on_stream(handle, [&](CUstream_st& stream) {
    for (const uintptr_t address : executable->addresses) {
      if (resolve(stream.context, address, 0) == nullptr)
        return refuse(CUDA_ERROR_INVALID_VALUE, "a graph has a pointer that is stale");
    }
    ++standin_graph_launches;
    standin_graph_tasks += executable->tasks.size();
    stream.tasks.insert(stream.tasks.end(), executable->tasks.begin(), executable->tasks.end());
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  const std::lock_guard lock(standin_lock);
  return --standin_graphs, delete graph, CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  const std::lock_guard lock(standin_lock);
  return --standin_graphs, delete executable, CUDA_SUCCESS;
}
