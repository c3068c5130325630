// Large blocks come straight from the operating system, which pays for them a page at a time.
#pragma once

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace vx {

// A hint for host memory that is about to be written: one fault then serves 2 MiB.
// Smaller blocks are left alone, because the allocator reuses their pages.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] uintptr_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t begin = uintptr_t(data);
  if (bytes < 2 * kHuge) return;
  const uintptr_t first = (begin + kHuge - 1) / kHuge * kHuge;
  madvise(reinterpret_cast<void*>(first), (begin + bytes - first) / kHuge * kHuge, MADV_HUGEPAGE);
#endif
}

}  // namespace vx
