"""Splatting on the CPU: deal the points to slabs, which `cpu/splat.h` then fills one by one.

A point between two slabs goes to both. So each voxel adds its points in order, however the volume
is cut.
"""

SPLAT = """
    using Lanes = typename Slab<T>::Lanes;
    constexpr int64_t kSlabBytes = 512 << 10;
    if (n * channels + splat.voxels() < kGrain / clouds) ctx.threads = 1;
    const int64_t fitting = kSlabBytes / (Slab<T>::plane_size(splat) * sizeof(Lanes));
    const int64_t shared = ceil_div(splat.depth, ceil_div(ctx.threads, clouds));
    const int shift = bit_width(shared <= fitting && shared == splat.depth
                                    ? splat.depth
                                    : greater<int64_t>(lesser(fitting, shared), 1) / 2);
    const int64_t planes = lesser(int64_t(1) << shift, splat.depth);
    const int64_t slabs = ceil_div(splat.depth, planes), room = Slab<T>::size(splat, planes);

    // Clouds go in waves: enough to occupy the threads, few enough for their points to stay cached.
    const int64_t wave = slabs == 1 ? clouds : lesser(clouds, ceil_div(4 * ctx.threads, slabs));
    const int64_t workers = lesser<int64_t>(ctx.threads, wave * slabs);
    const int sides = nearest ? 0 : 1;  // as a shift: a point has one or two entries
    T* buffers = ctx.scratch<T>(workers * room * kSlabLanes);
    int32_t* tasks_of = slabs > 1 ? ctx.scratch<int32_t>(4 * wave * n) : nullptr;
    int32_t* order = slabs > 1 ? tasks_of + 2 * wave * n : nullptr;

    for (int64_t first = 0; first < clouds; first += wave) {
      const int64_t count = lesser(wave, clouds - first);
      const int32_t tasks = int32_t(count * slabs);
      std::vector<int32_t> starts;
      if (slabs > 1) {
        for (int64_t k = 0; k < count; ++k) {
          const SplatAxis<T> z = splat.axis(first + k, 2);
          const T* heights = points + 3 * (first + k) * n + 2;
          const int32_t own = int32_t(k * slabs);
          int32_t* entries = tasks_of + 2 * k * n;
          for_each(ctx, n, [=](int64_t j) {
            T share;
            const int32_t cell = z.locate(heights[3 * j], share);
            const int32_t below = cell >> shift, above = (cell + 1) >> shift;
            entries[2 * j] = cell >= 0 ? own + below : tasks;
            const bool straddles = (above != below) & (uint32_t(cell + 1) < uint32_t(z.cells));
            entries[2 * j + 1] = straddles ? own + above : tasks;
          });
        }
        starts = distribute(
            ctx, count * n << sides, tasks + 1,
            [=](int64_t i) { return tasks_of[i << (1 - sides)]; },
            [=](int64_t i, int32_t at) { order[at] = int32_t(first * n + (i >> sides)); });
      }
      // Each worker has a buffer, so no more may start than were counted.
      ctx.threads = int(workers);
      parallel_tasks(ctx, tasks, [&](int64_t task, int worker) {
        const int64_t cloud = first + task / slabs, low = task % slabs * planes;
        const int64_t high = lesser(low + planes, splat.depth);
        const int64_t begin = order ? starts[task] : cloud * n;
        const int64_t end = order ? starts[task + 1] : begin + n;
        const Slab<T> slab{splat, features, cloud, int32_t(low), int32_t(high),
                           reinterpret_cast<Lanes*>(buffers) + worker * room};
        simd([=](auto) {
          for (int64_t base = 0; base <= channels; base += kSlabLanes) {
            memset(slab.sums, 0, room * sizeof(Lanes));
            for (int64_t at = begin; at < end; at += slab.kBlock) slab.add(order, at, end, base);
            slab.write(base, T(floor), volumes, densities);
          }
        });
      });
    }
"""
