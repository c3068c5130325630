// Kernel maps.
#pragma once

#include <voxelops/maps/reverse.h>
#include <vx/maps/declared.h>
#include <vx/maps/kernels.h>

#ifdef VX_CUDA
#include <voxelops/maps/cuda.h>
#else
#include <voxelops/maps/cpu.h>
#endif

namespace vx::VX_DEVICE::maps {

template <class Op>
void validate_sites(const Op& op) {
  require_range("spatial_shape", op.shape, 1, kMaxExtent);
  require_range("batch_size", op.batch_size.value_or(0), 0, kMaxExtent);
  require_range("kernel_size", op.kernel, 1, kMaxVolume);
  require_range("dilation", op.dilation, 1, kMaxExtent);
  require(product(op.kernel) <= kMaxVolume, "kernel_size may hold at most ", kMaxVolume,
          " offsets, got ", op.kernel);
}

inline In<int32_t> narrowed(Context&, In<int32_t> coords) { return coords; }

inline In<int32_t> narrowed(Context& ctx, In<int64_t> coords) {
  int32_t* narrow = ctx.scratch<int32_t>(coords.numel());
  NarrowCoords::launch(ctx, coords.numel(), coords, narrow);
  return {narrow, {coords.dim(0), coords.dim(1), 1, 1, 1}};
}

// The given batch size, or one that covers the rows and whose keys fit beside both shapes.
inline int64_t batch_for(std::optional<int64_t> given, In<int32_t> coords, const Ints& shape,
                         const Ints& other) {
  if (given) return *given;
  const int used = greater(total_bits(field_widths("spatial_shape", ints(1, shape))),
                           total_bits(field_widths("spatial_shape", ints(1, other))));
  return batch_bound(coords, lesser(int64_t(1) << lesser(kKeyBits - used, 31), kMaxExtent));
}

template <class Op>
void raise_findings(Context& ctx, const Op& op, const Ints& found) {
  const auto listed = [&](int64_t mark) {
    return Listed{read(ctx, op.coords + row_of(mark) * (op.d + 1), int(op.d + 1))};
  };
  if (found[kStray] >= 0) {
    fail(Fault::value, "coords must lie within spatial_shape ", op.shape, " and ",
         op.batch_size ? "batch_size " + text(*op.batch_size)
                       : "have a batch index that fits the keys' 63 bits",
         ", but row ", row_of(found[kStray]), " is ", listed(found[kStray]));
  }
  if (found[kRepeated] >= 0) {
    fail(Fault::duplicate, "coords must have no duplicates, but row ", row_of(found[kRepeated]),
         " repeats ", listed(found[kRepeated]), "; dynamic_scatter merges such rows");
  }
}

template <class I, int D>
void validate(const SubmanifoldMapOp<I, D>& op) {
  validate_sites(op);
  for (const int64_t size : op.kernel) {
    require(size % 2, "kernel_size must be odd for a submanifold map, got ", op.kernel);
  }
}

template <class I, int D>
void submanifold_map(Context& ctx, const SubmanifoldMapOp<I, D>& op) {
  MapJob job{
      narrowed(ctx, op.coords), {}, {}, op.kernel, {}, {}, op.dilation, false, op.check, op.padded};
  Ints guarded{};
  for (int a = 0; a < D; ++a) {
    job.stride.append(1);
    job.padding.append(op.kernel[a] / 2 * op.dilation[a]);
    guarded.append(op.shape[a] + 2 * job.padding[a]);
  }
  const int64_t batch = batch_for(op.batch_size, job.coords, guarded, guarded);
  job.in = {ints(batch, op.shape),
            field_widths("spatial_shape with the kernel's reach", ints(batch, guarded))};
  job.report = op.report(ctx);
  (is_narrow(job.in.widths) ? submanifold<int32_t, D> : submanifold<int64_t, D>)(ctx, job,
                                                                                 op.table(ctx));
  if (op.check && !op.padded) raise_findings(ctx, op, read(ctx, job.report, kFindings));
}

template <class I, int D>
void validate(const StridedMapOp<I, D>& op) {
  validate_sites(op);
  require_range("the output shape", op.out_shape, 1, kMaxExtent);
  require_range("stride", op.stride, 1, kMaxExtent);
  require_range("padding", op.padding, 0, kMaxExtent);
  require_range("capacity", op.capacity.value_or(0), 0, kMaxRows);
  int64_t fan = 1;
  for (int a = 0; a < D; ++a) {
    fan *= Reach(op.kernel[a], op.stride[a], op.padding[a], op.dilation[a], op.transposed).fan;
  }
  // A link is a row and an offset in 32 bits.
  const int64_t most =
      lesser(kMaxRows / fan, int64_t(1) << (32 - bit_width(product(op.kernel) - 1)));
  require(op.n <= most, "coords may have at most ", Grouped{most},
          " rows with this kernel_size and stride, got ", Grouped{op.n});
}

template <class I, int D>
void strided_map(Context& ctx, const StridedMapOp<I, D>& op) {
  const In<int32_t> coords = narrowed(ctx, op.coords);
  const int64_t batch = batch_for(op.batch_size, coords, op.shape, op.out_shape);
  const Ints bounds = ints(batch, op.shape), out_bounds = ints(batch, op.out_shape);
  const Level in{bounds, field_widths("spatial_shape", bounds)};
  const Level out{out_bounds, field_widths("the output shape", out_bounds)};
  const MapJob job{coords,        in,          out,           op.kernel, op.stride,
                   op.padding,    op.dilation, op.transposed, op.check,  op.capacity.has_value(),
                   op.report(ctx)};
  const AllocateMap allocate = [&](const Ints& found) {
    if (!job.padded) raise_findings(ctx, op, found);
    const int64_t m = op.capacity.value_or(found[kFindings]);
    return MapResults{op.table(ctx, m), op.out_coords(ctx, m)};
  };
  const bool narrow = is_narrow(in.widths) && is_narrow(out.widths);
  (narrow ? strided<int32_t, D> : strided<int64_t, D>)(ctx, job, allocate);
}

inline void validate(const ReverseTableOp& op) { require_range("inputs", op.inputs, 0, kMaxRows); }

inline void reverse_table(Context& ctx, const ReverseTableOp& op) {
  reverse_links(ctx, op.table, op.inputs, op.reverse(ctx));
}

}  // namespace vx::VX_DEVICE::maps
