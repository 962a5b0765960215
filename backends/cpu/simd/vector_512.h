/* The intrinsics of AVX-512. Only vector_x86.h includes this; vector_256.h says what each does. */
#pragma once

INLINE Floats spread(float value) {
    return (Floats)_mm512_set1_ps(value);
}

INLINE Floats multiply_add(Floats a, Floats b, Floats addend) {
    return (Floats)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)addend);
}

INLINE Floats larger_floats(Floats a, Floats b) {
    return (Floats)_mm512_max_ps((__m512)a, (__m512)b);
}

INLINE bool any_greater(Floats a, Floats b) {
    return _mm512_cmp_ps_mask((__m512)a, (__m512)b, _CMP_GT_OQ) != 0;
}

INLINE Ints larger_ints(Ints a, Ints b) {
    return (Ints)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

INLINE Words smaller_bytes(Words a, Words b) {
    return (Words)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

INLINE Ints permute(Ints vector, Ints lanes) {
    return (Ints)_mm512_permutexvar_epi32((__m512i)lanes, (__m512i)vector);
}

INLINE Floats load_f16(const uint16_t halves[LANES]) {
    return (Floats)_mm512_cvtph_ps(_mm256_loadu_si256((const void *)halves));
}

INLINE Floats load_bf16(const uint16_t halves[LANES]) {
    return (Floats)((Words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)halves)) << 16);
}

INLINE Floats load_quants(const int8_t quants[LANES]) {
    return __builtin_convertvector((Ints)_mm512_cvtepi8_epi32(load_16_bytes(quants)), Floats);
}

INLINE void store_f16(uint16_t halves[LANES], Floats vector) {
    /* The unmasked form passes -1 as its mask, which some compilers warn of. */
    __m256i packed = _mm512_maskz_cvtps_ph(0xffff, (__m512)vector, _MM_FROUND_TO_NEAREST_INT);
    memcpy(halves, &packed, sizeof packed);
}

INLINE Floats floats_of_f16(Words halves) {
    return (Floats)_mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves));
}

INLINE __m256i round_to_bytes(const Floats values[32 / LANES]) {
    __m128i low = _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32((__m512)values[0]));
    __m128i high = _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32((__m512)values[1]));
    return _mm256_inserti128_si256(_mm256_castsi128_si256(low), high, 1);
}

INLINE Words spread_16_bytes(const void *bytes) {
    return (Words)_mm512_broadcast_i32x4(load_16_bytes(bytes));
}

INLINE Words load_every_fourth(const uint8_t *const *rows, size_t offset) {
    __m512i parts = _mm512_castsi128_si512(load_16_bytes(rows[0] + offset));
    parts = _mm512_inserti32x4(parts, load_16_bytes(rows[4] + offset), 1);
    parts = _mm512_inserti32x4(parts, load_16_bytes(rows[8] + offset), 2);
    return (Words)_mm512_inserti32x4(parts, load_16_bytes(rows[12] + offset), 3);
}

INLINE void interleave_words(Words a, Words b, Words out[2]) {
    out[0] = (Words)_mm512_unpacklo_epi32((__m512i)a, (__m512i)b);
    out[1] = (Words)_mm512_unpackhi_epi32((__m512i)a, (__m512i)b);
}

INLINE void interleave_pairs(Words a, Words b, Words out[2]) {
    out[0] = (Words)_mm512_unpacklo_epi64((__m512i)a, (__m512i)b);
    out[1] = (Words)_mm512_unpackhi_epi64((__m512i)a, (__m512i)b);
}

INLINE Words spread_in_fours(Words words, int index) {
    switch (index) {
    case 0:
        return (Words)_mm512_shuffle_epi32((__m512i)words, 0x00);
    case 1:
        return (Words)_mm512_shuffle_epi32((__m512i)words, 0x55);
    case 2:
        return (Words)_mm512_shuffle_epi32((__m512i)words, 0xaa);
    default:
        return (Words)_mm512_shuffle_epi32((__m512i)words, 0xff);
    }
}

INLINE Words shuffle_bytes(Words bytes, Words indices) {
    return (Words)_mm512_shuffle_epi8((__m512i)bytes, (__m512i)indices);
}

INLINE Ints dot_shorts(Words a, Words b) {
    return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

INLINE Products add_byte_products(Products sums, Words weights, Words x) {
#if TIER_VNNI && WRITES_ASSEMBLY
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(x));
    return sums;
#elif TIER_VNNI
    return (Products)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)x);
#else
    return sums + (Products)_mm512_maddubs_epi16((__m512i)weights, (__m512i)x);
#endif
}

INLINE Ints add_short_products(Ints sums, Words a, Words b) {
#if TIER_VNNI
    return (Ints)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
#else
    return sums + dot_shorts(a, b);
#endif
}

#ifdef TIER_BF16
/* To the nearest, with subnormals as zero. The values of `first` come first. */
INLINE Words round_to_bf16(Floats first, Floats second) {
    return (Words)_mm512_cvtne2ps_pbh((__m512)second, (__m512)first);
}

/* Each lane of `a` and `b` holds two BF16s. */
INLINE Floats add_bf16_products(Floats sums, Words a, Words b) {
    return (Floats)_mm512_dpbf16_ps((__m512)sums, (__m512bh)a, (__m512bh)b);
}
#endif
