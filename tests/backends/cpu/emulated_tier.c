/* A SIMD tier on SIMDe's portable intrinsics, so that any CPU can check it. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include <math.h>

#include "base/half.h"
#include "tests/backends/cpu/harness.h"

#define TIER_EMULATED
#define TIER_COMPACT

/* What SIMDe 0.7 lacks, or does not do exactly as Intel's guide describes it. */

typedef int8_t Quants __attribute__((vector_size(TIER_BITS / 32)));
typedef uint16_t Halves __attribute__((vector_size(TIER_BITS / 16)));
typedef int32_t WideInts __attribute__((vector_size(TIER_BITS / 8)));
typedef float WideFloats __attribute__((vector_size(TIER_BITS / 8)));

static WideFloats widen_f16(Halves halves) {
    WideFloats values = {0};
    for (int i = 0; i < TIER_BITS / 32; i++) {
        values[i] = f16_to_float(halves[i]);
    }
    return values;
}

static Halves narrow_to_f16(WideFloats values) {
    Halves halves = {0};
    for (int i = 0; i < TIER_BITS / 32; i++) {
        halves[i] = f16_from_float(values[i]);
    }
    return halves;
}

static WideFloats fuse(WideFloats a, WideFloats b, WideFloats addend) {
    for (int i = 0; i < TIER_BITS / 32; i++) {
        addend[i] = fmaf(a[i], b[i], addend[i]);
    }
    return addend;
}

static WideInts round_to_ints(WideFloats values) {
    WideInts ints = {0};
    for (int i = 0; i < TIER_BITS / 32; i++) {
        ints[i] = fabsf(values[i]) < 0x1p31F ? (int32_t)rintf(values[i]) : INT32_MIN;
    }
    return ints;
}

static inline WideInts shuffle_in_fours(WideInts ints, int order) {
    WideInts shuffled = {0};
    for (int i = 0; i < TIER_BITS / 32; i++) {
        shuffled[i] = ints[i / 4 * 4 + (order >> i % 4 * 2 & 3)];
    }
    return shuffled;
}

#undef _mm256_dpbusd_avx_epi32
#undef _mm256_dpwssd_avx_epi32
#undef _mm512_dpwssd_epi32
#undef _mm256_fmadd_ps
#undef _mm512_fmadd_ps
#undef _mm256_cvtph_ps
#undef _mm256_cvtps_ph
#undef _mm256_cvtps_epi32
#undef _mm512_madd_epi16
#undef _mm512_cvtepi8_epi32
#undef _mm512_shuffle_epi32
#undef _mm512_cvtph_ps
#undef _mm512_maskz_cvtps_ph
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepi32_epi16
#undef _mm512_cvtepu16_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32(sums, a, b) _mm256_add_epi32(sums, _mm256_madd_epi16(a, b))
#define _mm512_dpwssd_epi32(sums, a, b) _mm512_add_epi32(sums, _mm512_madd_epi16(a, b))
#define _mm256_fmadd_ps(a, b, c) ((__m256)fuse((WideFloats)(a), (WideFloats)(b), (WideFloats)(c)))
#define _mm512_fmadd_ps(a, b, c) ((__m512)fuse((WideFloats)(a), (WideFloats)(b), (WideFloats)(c)))
#define _mm256_cvtph_ps(a) ((__m256)widen_f16((Halves)(a)))
#define _mm256_cvtps_ph(a, rounding) ((__m128i)narrow_to_f16((WideFloats)(a)))
#define _mm256_cvtps_epi32(a) ((__m256i)round_to_ints((WideFloats)(a)))
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_shuffle_epi32(a, order) ((__m512i)shuffle_in_fours((WideInts)(a), order))
#define _mm512_cvtph_ps(a) ((__m512)widen_f16((Halves)(a)))
#define _mm512_maskz_cvtps_ph(all, a, rounding) ((__m256i)narrow_to_f16((WideFloats)(a)))
#define _mm512_cvtps_epi32(a) ((__m512i)round_to_ints((WideFloats)(a)))
#define _mm512_cvtepi32_epi16(a) ((__m256i) __builtin_convertvector((WideInts)(a), Halves))
#define _mm512_cvtepi8_epi32(a) ((__m512i) __builtin_convertvector((Quants)(a), WideInts))
#define _mm512_cvtepu16_epi32(a) ((__m512i) __builtin_convertvector((Halves)(a), WideInts))

#ifdef TIER_BF16
typedef uint16_t WideHalves __attribute__((vector_size(TIER_BITS / 8)));

static WideHalves narrow_to_bf16(WideFloats high, WideFloats low) {
    WideHalves halves = {0};
    for (int i = 0; i < TIER_BITS / 16; i++) {
        float value = i < TIER_BITS / 32 ? low[i] : high[i - TIER_BITS / 32];
        halves[i] = bf16_from_float(fpclassify(value) == FP_SUBNORMAL ? 0 * value : value);
    }
    return halves;
}

static WideFloats dot_bf16(WideFloats sums, WideHalves a, WideHalves b) {
    for (int i = TIER_BITS / 16 - 1; i >= 0; i--) {
        sums[i / 2] = fmaf(bf16_to_float(a[i]), bf16_to_float(b[i]), sums[i / 2]);
    }
    return sums;
}

#undef __m512bh
#undef _mm512_cvtne2ps_pbh
#undef _mm512_dpbf16_ps
#define __m512bh WideHalves
#define _mm512_cvtne2ps_pbh(a, b) narrow_to_bf16((WideFloats)(a), (WideFloats)(b))
#define _mm512_dpbf16_ps(sums, a, b) dot_bf16((WideFloats)(sums), a, b)
#include "backends/cpu/simd/tier_bf16.c" // NOLINT(bugprone-suspicious-include)
#else
#include "backends/cpu/simd/tier.c" // NOLINT(bugprone-suspicious-include)
#endif
