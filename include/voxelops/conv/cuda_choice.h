// Which variant of a CUDA kernel runs: a forced one, else a tuned one, else the rule's. Host code.
#pragma once

#include <cuda_runtime_api.h>
#include <voxelops/core/context.h>
#include <vx/conv/variant_names.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <unordered_map>
#include <utility>

namespace vx::cuda::conv {

struct Shape {
  const char* kind;
  int64_t rows, volume, groups, depth, columns;
};

struct Candidate {
  const char* name;
  int index;  // in the caller's list
  double cost;
};

struct Choice {
  int device, multiprocessors;
  const char* engine;
  Shape shape;
  Few<Candidate> candidates;
  Candidate chosen;

  // The card and the problem, as the tuning file names them. Rows are rounded up to a power of two.
  std::string key() const {
    int major = 0, minor = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
    return "sm_" + text(10 * major + minor) + "x" + text(multiprocessors) + " " + shape.kind + " " +
           engine + " rows=" + text(int64_t(1) << bit_width(shape.rows - 1)) +
           " offsets=" + text(shape.volume) + " groups=" + text(shape.groups) +
           " channels=" + text(shape.depth) + "x" + text(shape.columns);
  }
};

inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

inline std::string tuning_file() {
  if (const std::string path = variable("VOXELOPS_TUNING"); !path.empty()) return path;
  const std::string cache = variable("XDG_CACHE_HOME");
  return (cache.empty() ? variable("HOME") + "/.cache" : cache) + "/voxelops/tuning.tsv";
}

// The variables and the tuning file are read once, at the first convolution.
class Chooser {
 public:
  static Chooser& instance() {
    static Chooser chooser;
    return chooser;
  }

  // Takes names between commas, and returns those that it had.
  std::string force(const std::string& names) {
    for (size_t at = 0, end; at < names.size(); at = end + 1) {
      end = lesser(names.find(',', at), names.size());
      const std::string name = names.substr(at, end - at);
      if (std::count(std::begin(kVariantNames), std::end(kVariantNames), name)) continue;
      std::string known;
      for (const char* other : kVariantNames) known += (known.empty() ? "" : ", ") + text(other);
      fail(Fault::value, "VOXELOPS_VARIANT takes names among ", known, "; got \"", name, "\"");
    }
    const std::lock_guard lock(mutex_);
    return std::exchange(forced_, names);
  }

  void settle(Choice& choice) {
    const auto take = [&](const std::string& names) {
      for (const Candidate& candidate : choice.candidates) {
        if (("," + names + ",").find("," + text(candidate.name) + ",") == names.npos) continue;
        choice.chosen = candidate;
        return true;
      }
      return false;
    };
    const std::lock_guard lock(mutex_);
    const char* reason = "rule";
    choice.chosen = *std::min_element(choice.candidates.begin(), choice.candidates.end(),
                                      [](const auto& a, const auto& b) { return a.cost < b.cost; });
    const auto tuned = tuned_.empty() ? tuned_.end() : tuned_.find(choice.key());
    if (tuned != tuned_.end() && take(tuned->second)) reason = "tuned";
    if (!forced_.empty() && take(forced_)) reason = "forced";
    latest_ = choice;
    if (!logs_) return;
    std::fprintf(stderr, "voxelops: %s: %s (%s) for %s rows\n", choice.key().c_str(),
                 choice.chosen.name, reason, text(choice.shape.rows).c_str());
  }

  Choice latest() {
    const std::lock_guard lock(mutex_);
    return latest_.value();
  }

 private:
  Chooser() : logs_(variable("VOXELOPS_LOG") == "1") {
    force(variable("VOXELOPS_VARIANT"));
    // No line can change a result, so one that makes no sense is only never used.
    std::FILE* file = std::fopen(tuning_file().c_str(), "r");
    if (!file) return;
    char line[256], key[256], name[256];
    while (std::fgets(line, sizeof line, file)) {
      if (std::sscanf(line, "%[^\t]\t%s", key, name) == 2) tuned_[key] = name;
    }
    std::fclose(file);
  }

  const bool logs_;
  std::mutex mutex_;
  std::string forced_;
  std::optional<Choice> latest_;
  std::unordered_map<std::string, std::string> tuned_;
};

// `blocks(variant)` is how many blocks would have work, or 0 if the variant does not suit.
template <class Variant, class F>
const Variant& choose_variant(int device, const Shape& shape, const std::vector<Variant>& variants,
                              const F& blocks) {
  Choice choice{device, 0, nullptr, shape, {}, {}};
  cudaDeviceGetAttribute(&choice.multiprocessors, cudaDevAttrMultiProcessorCount, device);
  for (const Variant& variant : variants) {
    if (blocks(variant) == 0) continue;
    // The rule: the fewest instructions for the busiest of the card's schedulers.
    const int64_t turns =
        ceil_div(blocks(variant) * variant.warps, 4 * greater(choice.multiprocessors, 1));
    choice.candidates.append(
        Candidate{variant.name, int(&variant - variants.data()), double(turns) * variant.cost});
    choice.engine = variant.engine;
  }
  Chooser::instance().settle(choice);
  return variants[choice.chosen.index];
}

}  // namespace vx::cuda::conv
