/* Rounding activations to strips, with the same results as the references. */
#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/vector.h"
#include "base/half.h"

/* Compared as bits, a NaN is the largest. With `paired`, the sums of neighbours count too. */
INLINE float largest_magnitude(const float *x, int count, bool paired) {
    Ints largest = {0};
    for (int i = 0; i < count; i += LANES) {
        Floats values = load_floats(x + i, LANES);
        largest = larger_ints(largest, (Ints)values & 0x7fffffff);
        if (paired) {
            Floats sums = values + (Floats)permute((Ints)values, lane_numbers() ^ 1);
            largest = larger_ints(largest, (Ints)(sums * PAIR_WEIGHT) & 0x7fffffff);
        }
    }
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        largest = larger_ints(largest, permute(largest, lane_numbers() ^ distance));
    }
    return float_from_bits((uint32_t)largest[0]);
}

/* Rounds 32 values, and gives the sum of each run of quants. */
INLINE void round_block(const float *x, float factor, int8_t *quants, int16_t run_sums[2]) {
    Floats scaled[BLOCK_SIZE / LANES];
    UNROLLED
    for (int i = 0; i < BLOCK_SIZE / LANES; i++) {
        scaled[i] = load_floats(x + i * LANES, LANES) * factor;
    }
    store_quants(quants, scaled, run_sums);
}

INLINE void round_blocks(const float *x, int64_t count, Strip *strips, size_t stride, bool paired) {
    for (size_t i = 0; i < (size_t)count; i += BLOCK_SIZE) {
        Strip *strip = &strips[i / STRIP_SIZE * stride];
        size_t block = i % STRIP_SIZE / BLOCK_SIZE;
        float largest = largest_magnitude(x + i, BLOCK_SIZE, paired);
        int16_t run_sums[2];
        round_block(x + i, quantizing_factor(largest), strip->quants + i % STRIP_SIZE, run_sums);
        strip->blocks.scales[block] = largest / 127.0F;
        strip->blocks.sums[block] = (float)(run_sums[0] + run_sums[1]);
    }
}

static void quantize_blocks(const float *x, int64_t count, Strip *strips, size_t stride) {
    round_blocks(x, count, strips, stride, false);
}

static void quantize_paired_blocks(const float *x, int64_t count, Strip *strips, size_t stride) {
    round_blocks(x, count, strips, stride, true);
}

static void quantize_super_blocks(const float *x, int64_t count, Strip *strips, size_t stride) {
    for (int64_t i = 0; i < count; i += STRIP_SIZE) {
        Strip *strip = &strips[i / STRIP_SIZE * stride];
        float largest = largest_magnitude(x + i, STRIP_SIZE, false);
        float factor = quantizing_factor(largest);
        strip->whole.scale = largest / 127.0F;
        for (int block = 0; block < STRIP_BLOCKS; block++) {
            int16_t *run_sums = strip->whole.run_sums + 2 * block;
            round_block(x + i + block * BLOCK_SIZE, factor, strip->quants + block * BLOCK_SIZE,
                        run_sums);
            strip->whole.block_sums[block] = (int16_t)(run_sums[0] + run_sums[1]);
        }
    }
}
