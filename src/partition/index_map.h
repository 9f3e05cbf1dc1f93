// The CUDA side of cutask::partition::IndexMap.
#pragma once

namespace cutask {

struct IndexMap {
    // The number of elements in the part.
    __device__ size_t len() const { return axes[0].count * axes[1].count * axes[2].count * axes[3].count; }

    // The row-major index in the whole array of the part's element `local`, which is below len().
    __device__ size_t global(size_t local) const {
        size_t index = 0, stride = 1;
#pragma unroll
        for (int a = 3; a >= 0; --a) {
            const Axis& axis = axes[a];
            size_t step = 0;
            // Dividing is slow, and most parts need little of it.
            if (local < axis.count) {
                step = local;
                local = 0;
            } else if (axis.count > 1) {
                step = local % axis.count;
                local /= axis.count;
            }
            size_t coordinate = axis.start + step;
            if (axis.gap != 0) coordinate += (axis.start % axis.block + step) / axis.block * axis.gap;
            index += coordinate * stride;
            stride *= axis.extent;
        }
        return index;
    }

    // Not for use: the layout belongs to the Rust side.
    struct Axis {
        size_t extent, start, count, block, gap;
    } axes[4];
};

}  // namespace cutask
