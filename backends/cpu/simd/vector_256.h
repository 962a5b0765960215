/* The intrinsics of AVX2 and AVX-VNNI. Only vector_x86.h includes this. */
#pragma once

INLINE Floats spread(float value) {
    return (Floats)_mm256_set1_ps(value);
}

INLINE Floats multiply_add(Floats a, Floats b, Floats addend) {
    return (Floats)_mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)addend);
}

/* May be either if one is NaN. */
INLINE Floats larger_floats(Floats a, Floats b) {
    return (Floats)_mm256_max_ps((__m256)a, (__m256)b);
}

/* Whether a > b in any lane. */
INLINE bool any_greater(Floats a, Floats b) {
    return _mm256_movemask_ps((__m256)(a > b)) != 0;
}

INLINE Ints larger_ints(Ints a, Ints b) {
    return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE Words smaller_bytes(Words a, Words b) {
    return (Words)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

INLINE Ints permute(Ints vector, Ints lanes) {
    return (Ints)_mm256_permutevar8x32_epi32((__m256i)vector, (__m256i)lanes);
}

INLINE Floats load_f16(const uint16_t halves[LANES]) {
    return (Floats)_mm256_cvtph_ps(load_16_bytes(halves));
}

INLINE Floats load_bf16(const uint16_t halves[LANES]) {
    return (Floats)((Words)_mm256_cvtepu16_epi32(load_16_bytes(halves)) << 16);
}

INLINE Floats load_quants(const int8_t quants[LANES]) {
    __m256i ints = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)quants));
    return (Floats)_mm256_cvtepi32_ps(ints);
}

INLINE void store_f16(uint16_t halves[LANES], Floats vector) {
    __m128i packed = _mm256_cvtps_ph((__m256)vector, _MM_FROUND_TO_NEAREST_INT);
    memcpy(halves, &packed, sizeof packed);
}

/* Each lane holds an F16, and zero above it. */
INLINE Floats floats_of_f16(Words halves) {
    __m128i low = _mm256_castsi256_si128((__m256i)halves);
    __m128i high = _mm256_extracti128_si256((__m256i)halves, 1);
    return (Floats)_mm256_cvtph_ps(_mm_packus_epi32(low, high));
}

INLINE __m256i round_to_bytes(const Floats values[32 / LANES]) {
    __m256i first = _mm256_packs_epi32(_mm256_cvtps_epi32((__m256)values[0]),
                                       _mm256_cvtps_epi32((__m256)values[1]));
    __m256i second = _mm256_packs_epi32(_mm256_cvtps_epi32((__m256)values[2]),
                                        _mm256_cvtps_epi32((__m256)values[3]));
    return (__m256i)permute((Ints)_mm256_packs_epi16(first, second),
                            (Ints){0, 4, 1, 5, 2, 6, 3, 7});
}

INLINE Words spread_16_bytes(const void *bytes) {
    return (Words)_mm256_broadcastsi128_si256(load_16_bytes(bytes));
}

/* The next five work on each 16 bytes of a vector separately. */

/* Part i comes from rows[4 * i] + offset. */
INLINE Words load_every_fourth(const uint8_t *const *rows, size_t offset) {
    __m256i low = _mm256_castsi128_si256(load_16_bytes(rows[0] + offset));
    return (Words)_mm256_inserti128_si256(low, load_16_bytes(rows[4] + offset), 1);
}

/* a0 b0 a1 b1, then a2 b2 a3 b3 */
INLINE void interleave_words(Words a, Words b, Words out[2]) {
    out[0] = (Words)_mm256_unpacklo_epi32((__m256i)a, (__m256i)b);
    out[1] = (Words)_mm256_unpackhi_epi32((__m256i)a, (__m256i)b);
}

/* a0 a1 b0 b1, then a2 a3 b2 b3 */
INLINE void interleave_pairs(Words a, Words b, Words out[2]) {
    out[0] = (Words)_mm256_unpacklo_epi64((__m256i)a, (__m256i)b);
    out[1] = (Words)_mm256_unpackhi_epi64((__m256i)a, (__m256i)b);
}

/* Word `index`, four times. */
INLINE Words spread_in_fours(Words words, int index) {
    switch (index) {
    case 0:
        return (Words)_mm256_shuffle_epi32((__m256i)words, 0x00);
    case 1:
        return (Words)_mm256_shuffle_epi32((__m256i)words, 0x55);
    case 2:
        return (Words)_mm256_shuffle_epi32((__m256i)words, 0xaa);
    default:
        return (Words)_mm256_shuffle_epi32((__m256i)words, 0xff);
    }
}

INLINE Words shuffle_bytes(Words bytes, Words indices) {
    return (Words)_mm256_shuffle_epi8((__m256i)bytes, (__m256i)indices);
}

/* In each lane, the sum of the two products of signed 16-bit numbers. */
INLINE Ints dot_shorts(Words a, Words b) {
    return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

/* The weights are unsigned, and x is signed. */
INLINE Products add_byte_products(Products sums, Words weights, Words x) {
#if TIER_VNNI && WRITES_ASSEMBLY
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(x));
    return sums;
#elif TIER_VNNI
    return (Products)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)weights, (__m256i)x);
#else
    return sums + (Products)_mm256_maddubs_epi16((__m256i)weights, (__m256i)x);
#endif
}

INLINE Ints add_short_products(Ints sums, Words a, Words b) {
#if TIER_VNNI
    return (Ints)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
#else
    return sums + dot_shorts(a, b);
#endif
}
