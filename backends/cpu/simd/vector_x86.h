/* The intrinsics that all x86 tiers share. Only vector.h includes this. */
#pragma once

/* The tests bring their own, to run a tier that the CPU lacks. */
#ifndef TIER_EMULATED
#include <immintrin.h>
#endif

/* GCC surrounds the intrinsics that add to a register with copies of it. */
#if defined(__clang__) || defined(TIER_EMULATED)
#define WRITES_ASSEMBLY 0
#else
#define WRITES_ASSEMBLY 1
#endif

INLINE __m128i load_16_bytes(const void *bytes) {
    return _mm_loadu_si128(bytes);
}

#if TIER_BITS == 512
#include "backends/cpu/simd/vector_512.h"
#else
#include "backends/cpu/simd/vector_256.h"
#endif

/* Rounds 32 values, of at most 127 in size, to the nearest, and gives the sum of each 16. */
INLINE void store_quants(int8_t quants[32], const Floats values[32 / LANES], int16_t sums[2]) {
    __m256i bytes = round_to_bytes(values);
    memcpy(quants, &bytes, sizeof bytes);
    /* The only instruction that sums eight bytes takes them as unsigned. */
    __m256i raised = _mm256_xor_si256(bytes, _mm256_set1_epi8(-128));
    __m256i eights = _mm256_sad_epu8(raised, _mm256_setzero_si256());
    __m256i sixteens = _mm256_add_epi32(eights, _mm256_shuffle_epi32(eights, 2));
    sums[0] = (int16_t)(_mm256_extract_epi32(sixteens, 0) - 128 * 16);
    sums[1] = (int16_t)(_mm256_extract_epi32(sixteens, 4) - 128 * 16);
}
