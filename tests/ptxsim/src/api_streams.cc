// Streams, events and graphs.
#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "api.h"

using namespace ptxsim;
using Work = std::function<void()>;

// A graph is its work in the order of capture. It also serves as its own executable form.
struct CUgraph_st {
  std::vector<Work> nodes;
};

namespace {

// A fault is printed at once, and returned once, by the next wait. Later work still runs.
cudaError_t pending = cudaSuccess;

void throw_pending() {
  trim_pools();
  if (pending) throw std::exchange(pending, cudaSuccess);
}

// A sync counts if work was submitted since the last, so a copy and its wait are one.
bool submitted = false;

void count_sync() { totals.syncs += std::exchange(submitted, false); }

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  CUstream_st* origin;
  const void* thread;
  CUgraph_st* graph = new CUgraph_st;
  bool invalid = false;
};

}  // namespace

struct CUstream_st {
  unsigned flags = 0;
  int priority = 0;
  std::deque<Work> queue;
  uint64_t started = 0;  // how much work has left the queue
  std::shared_ptr<Capture> capture;

  uint64_t end() const { return started + queue.size(); }

  void run_to(uint64_t position) {
    while (started < position) {
      const Work work = std::move(queue.front());
      queue.pop_front();
      ++started;
      try {
        work();
      } catch (const Fault& fault) {
        report(fault.what);
        if (!pending) pending = cudaError_t(fault.error);
      }
    }
  }

  void wait_for(CUstream_st* other, uint64_t position) {
    if (other->started < position) queue.push_back([=] { other->run_to(position); });
  }
};

struct CUevent_st {
  CUstream_st* stream = nullptr;
  uint64_t position = 0;
  std::shared_ptr<Capture> capture;
};

namespace {

constexpr size_t kLongestQueue = 1024;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

// The first is the default stream. None is ever deleted, since events may name it.
std::deque<CUstream_st>& streams() {
  static auto& all = *new std::deque<CUstream_st>(1);
  return all;
}

CUstream_st& stream_of(cudaStream_t handle) {
  bind_context();
  if (handle == cudaStreamPerThread) {
    thread_local CUstream_st& own = streams().emplace_back();
    return own;
  }
  return !handle || handle == cudaStreamLegacy ? streams().front() : *handle;
}

[[noreturn]] void invalidate(Capture& capture, cudaError_t error) {
  capture.invalid = true;
  throw error;
}

// The default stream and the blocking ones wait for each other.
void order_with_default(CUstream_st& stream) {
  CUstream_st& first = streams().front();
  if (&stream != &first) {
    if (!(stream.flags & cudaStreamNonBlocking)) stream.wait_for(&first, first.end());
    return;
  }
  for (CUstream_st& other : streams()) {
    if (&other == &first || other.flags & cudaStreamNonBlocking) continue;
    if (other.capture) invalidate(*other.capture, cudaErrorStreamCaptureImplicit);
    stream.wait_for(&other, other.end());
  }
}

void await(cudaEvent_t event) {
  if (event->capture) invalidate(*event->capture, cudaErrorCapturedEvent);
  forbid_during_capture();
  if (event->stream) event->stream->run_to(event->position);
  throw_pending();
}

}  // namespace

namespace ptxsim {

void enqueue(cudaStream_t handle, Work work) {
  CUstream_st& stream = stream_of(handle);
  if (stream.capture) {
    require(!stream.capture->invalid, cudaErrorStreamCaptureInvalidated);
    return stream.capture->graph->nodes.push_back(std::move(work));
  }
  order_with_default(stream);
  stream.queue.push_back(std::move(work));
  submitted = true;
  if (settings().blocking || stream.queue.size() > kLongestQueue) stream.run_to(stream.end());
  if (settings().blocking) throw_pending();
}

void synchronize(cudaStream_t handle) {
  CUstream_st& stream = stream_of(handle);
  if (stream.capture) invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
  forbid_during_capture();
  order_with_default(stream);
  count_sync();
  stream.run_to(stream.end());
  throw_pending();
}

// The newest stream runs first, which is the order least likely to hide a missing wait.
void synchronize_device() {
  for (auto stream = streams().rbegin(); stream != streams().rend(); ++stream) {
    if (!stream->capture) stream->run_to(stream->end());
  }
}

bool capturing(cudaStream_t handle) { return stream_of(handle).capture != nullptr; }

void forbid_during_capture() {
  for (CUstream_st& stream : streams()) {
    Capture* capture = stream.capture.get();
    if (!capture || thread_mode == cudaStreamCaptureModeRelaxed) continue;
    const bool own =
        capture->thread == &thread_mode && capture->mode != cudaStreamCaptureModeRelaxed;
    const bool global =
        capture->mode == cudaStreamCaptureModeGlobal && thread_mode == capture->mode;
    if (own || global) invalidate(*capture, cudaErrorStreamCaptureUnsupported);
  }
}

}  // namespace ptxsim

cudaError_t cudaDeviceSynchronize() {
  return guarded([] {
    bind_context();
    for (CUstream_st& stream : streams()) {
      if (stream.capture) invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
    }
    count_sync();
    synchronize_device();
    throw_pending();
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return guarded([&] { *stream = &streams().emplace_back(CUstream_st{flags, priority}); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamGetDevice(cudaStream_t, int* device) { return cudaGetDevice(device); }

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return guarded([&] { *priority = stream_of(stream).priority; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return guarded([&] { synchronize(stream); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return guarded([&] {
    const bool before = std::exchange(submitted, false);  // asking does not block on a card
    synchronize(stream);
    submitted = before;
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return guarded([&] { enqueue(stream, [=] { function(data); }); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return *event = new CUevent_st, cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return cudaEventCreate(event);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return guarded([&] { delete event; });
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return guarded([&] { count_sync(), await(event); });
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return guarded([&] { await(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  return guarded([&] {
    CUstream_st& stream = stream_of(handle);
    if (!stream.capture) order_with_default(stream);
    *event = {&stream, stream.end(), stream.capture};
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

// There is no clock: everything takes a millisecond.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return guarded([&] { await(start), await(end), *milliseconds = 1; });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  return guarded([&] {
    CUstream_st& stream = stream_of(handle);
    if (event->capture) {
      require(event->capture->origin, cudaErrorInvalidValue);  // that capture has ended
      stream.capture = event->capture;
    } else if (stream.capture) {
      const bool isolated = event->stream && !(flags & cudaEventWaitExternal);
      if (isolated) invalidate(*stream.capture, cudaErrorStreamCaptureIsolation);
    } else if (event->stream) {
      stream.wait_for(event->stream, event->position);
    }
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return std::swap(*mode, thread_mode), cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  static unsigned long long captures = 0;
  return guarded([&] {
    CUstream_st& stream = stream_of(handle);
    require(&stream != &streams().front(), cudaErrorStreamCaptureUnsupported);
    require(!stream.capture, cudaErrorIllegalState);
    stream.capture = std::make_shared<Capture>(Capture{++captures, mode, &stream, &thread_mode});
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return guarded([&] {
    const std::shared_ptr<Capture> capture = stream_of(handle).capture;
    require(capture && capture->origin == &stream_of(handle), cudaErrorIllegalState);
    for (CUstream_st& stream : streams()) {
      if (stream.capture == capture) stream.capture = nullptr;
    }
    capture->origin = nullptr;
    *graph = capture->invalid ? nullptr : capture->graph;
    require(!capture->invalid, cudaErrorStreamCaptureInvalidated);
  });
}

// CUDA 12's form.
EXPORT cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                               unsigned long long* id, cudaGraph_t* graph,
                                               const cudaGraphNode_t**, size_t* dependencies) {
  return guarded([&] {
    const Capture* capture = stream_of(stream).capture.get();
    *status = !capture           ? cudaStreamCaptureStatusNone
              : capture->invalid ? cudaStreamCaptureStatusInvalidated
                                 : cudaStreamCaptureStatusActive;
    if (capture && id) *id = capture->id;
    if (capture && graph) *graph = capture->graph;
    if (dependencies) *dependencies = 0;
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** nodes, const cudaGraphEdgeData**,
                                     size_t* dependencies) {
  return cudaStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, dependencies);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return guarded([&] { require(!nodes, cudaErrorNotSupported), *count = graph->nodes.size(); });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long) {
  return guarded([&] { *made = reinterpret_cast<cudaGraphExec_t>(new CUgraph_st(*graph)); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(made, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return guarded([&] {
    for (const Work& work : reinterpret_cast<cudaGraph_t>(graph)->nodes) enqueue(stream, work);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return guarded([&] { delete graph; });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  return cudaGraphDestroy(reinterpret_cast<cudaGraph_t>(graph));
}
