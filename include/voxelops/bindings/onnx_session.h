// What outlives one call of an operator: the private layouts of a session's tensors.
#pragma once

#include <voxelops/bindings/onnx_api.h>
#include <voxelops/core/base.h>

#include <deque>
#include <map>
#include <memory>
#include <mutex>

namespace vx::onnx {

using Memory = std::shared_ptr<void>;

// What ops have derived from one tensor. As in torch, only the stream that wrote it may read it.
class Layouts {
 public:
  Memory find(const Ints& key, const void* stream) {
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry.key == key && entry.stream == stream) return entry.memory;
    }
    return nullptr;
  }

  void keep(const Ints& key, const void* stream, Memory memory) {
    if (find(key, stream)) return;
    const std::lock_guard lock(mutex_);
    if (entries_.size() == kMost) entries_.pop_front();
    entries_.push_back({key, stream, std::move(memory)});
  }

 private:
  static constexpr size_t kMost = 16;

  struct Entry {
    Ints key;
    const void* stream;
    Memory memory;
  };

  std::mutex mutex_;
  std::deque<Entry> entries_;
};

// A named value of the graph. Each run that is under way has it at another address, and its layouts
// last from the operator that writes it to the last one that reads it.
class Edge {
 public:
  void add_readers(int count) {
    const std::lock_guard lock(mutex_);
    readers_ += count;
  }

  void written(const void* data) {
    const std::lock_guard lock(mutex_);
    if (const auto stale = find(data); stale != runs_.end()) runs_.erase(stale);
    if (runs_.size() == kMostRuns) runs_.pop_front();
    if (readers_ > 1) runs_.push_back({data, readers_, std::make_shared<Layouts>()});
  }

  // Null for a value that one of ONNX's own operators wrote, since its changes go unseen.
  std::shared_ptr<Layouts> read(const void* data) {
    const std::lock_guard lock(mutex_);
    const auto run = find(data);
    if (run == runs_.end()) return nullptr;
    const std::shared_ptr<Layouts> layouts = run->layouts;
    if (--run->unread == 0) runs_.erase(run);
    return layouts;
  }

 private:
  // A run that fails leaves its entry behind.
  static constexpr size_t kMostRuns = 16;

  struct Run {
    const void* data;
    int unread;
    std::shared_ptr<Layouts> layouts;
  };

  std::deque<Run>::iterator find(const void* data) {
    return std::find_if(runs_.begin(), runs_.end(), [=](auto& run) { return run.data == data; });
  }

  std::mutex mutex_;
  int readers_ = 0;
  std::deque<Run> runs_;
};

class Session {
 public:
  // Kernels have no handle on their session, but each session has its own logger.
  static std::shared_ptr<Session> of(const OrtKernelInfo* info) {
    static std::mutex mutex;
    static std::map<const OrtLogger*, std::weak_ptr<Session>> open;
    const std::lock_guard lock(mutex);
    for (auto at = open.begin(); at != open.end();) {
      at = at->second.expired() ? open.erase(at) : std::next(at);
    }
    auto& known = open[ort::get<const OrtLogger*>(ort::api->KernelInfo_GetLogger, info)];
    std::shared_ptr<Session> session = known.lock();
    if (!session) known = session = std::make_shared<Session>();
    return session;
  }

  Edge& edge(const std::string& name) {
    const std::lock_guard lock(mutex_);
    return edges_[name];
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Edge> edges_;
};

}  // namespace vx::onnx
