/* How each block format unpacks. A lane is a row of weights: the same block of LANES rows is read
 * transposed, after which unpacking is plain bit arithmetic, at any width, and no sum need cross
 * lanes. A quad is four consecutive quants of each row, as add_byte_products takes them. */
#pragma once

#include <stddef.h>

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/vector.h"

enum {
    QUAD_SIZE = 4,
    RUN_QUADS = RUN_SIZE / QUAD_SIZE,
    MAX_GROUPS = STRIP_SIZE / RUN_SIZE,
    LOW_NIBBLES = 0x0f0f0f0f,
    FIFTH_BITS = 0x10101010,
    BYTE_ZERO = SIGNED_WEIGHTS ? 0 : 128, /* of quants that fill a byte */
};

typedef struct Rows {
    const uint8_t *starts[LANES];
} Rows;

/* One block of each row. Its words are read as they are first needed, which keeps them in
 * registers. */
typedef struct Block {
    const Rows *rows;
    size_t offset;
    /* Skips the transposing. Quad 4 * run + i is then that whole run of rows i, i + 4, ... */
    bool by_runs;
    Words words[sizeof(BlockQ6_K) / 4];
} Block;

/* value = scale * (quant - zero) + minimum. In a super-block, the two terms are also multiplied by
 * small integers that belong to the value's group, and a zero is given as a minimum. */
typedef struct Scales {
    Floats scale, minimum;
} Scales;

typedef struct GroupScales {
    Words scales[MAX_GROUPS];       /* see multiplier() */
    Words minimums[MAX_GROUPS / 2]; /* of two groups, in 16 bits each */
} GroupScales;

typedef struct Format {
    int block_size, block_bytes;
    int group_size;
    int bits; /* of a quant */
    int zero; /* the quant that means zero */
    bool has_minimum;
    /* Called first. Only super-blocks fill `groups`. */
    Scales (*scales)(Block *block, GroupScales *groups);
    /* Called for each quad, in the order of quad_at. */
    Words (*quad)(Block *block, int index);
    const uint8_t *run_order; /* or NULL, for the natural one */
} Format;

INLINE int quad_at(const Format *format, int step) {
    return format->run_order ? format->run_order[step / RUN_QUADS] * RUN_QUADS + step % RUN_QUADS
                             : step;
}

/* A byte of each lane as a factor for the sums of add_byte_products: a float with VNNI, or else an
 * integer in each 16 bits. */
INLINE Words multiplier(Words bytes, int byte, bool is_signed) {
    Words high = pick_bytes(bytes, NO_BYTE, byte, NO_BYTE, byte);
    Words low = pick_bytes(bytes, byte, NO_BYTE, TIER_VNNI ? NO_BYTE : byte, NO_BYTE);
    if (TIER_VNNI) {
        return (Words)floats_of(is_signed ? (Ints)high >> 24 : (Ints)low);
    }
    return is_signed ? (Words)((Shorts)high >> 8) : low;
}

/* Not an initializer, which would clear the words. */
INLINE void block_open(Block *block, const Rows *rows, size_t offset) {
    block->rows = rows;
    block->offset = offset;
    block->by_runs = false;
}

INLINE void read_16_bytes(const Block *block, size_t offset, Words words[4]) {
    load_transposed(block->rows->starts, block->offset + offset, words);
}

/* Word `index` of the field at `offset`. Transposed, a first use of every fourth reads four. */
INLINE Words field_word(Block *block, size_t offset, int index, bool first_use) {
    Words *word = &block->words[offset / 4 + index];
    if (first_use && block->by_runs) {
        *word = load_every_fourth(block->rows->starts + index % 4,
                                  block->offset + offset + index / 4 * 16);
    } else if (first_use && index % 4 == 0) {
        read_16_bytes(block, offset + 4 * index, word);
    }
    return *word;
}

INLINE Words move_bits(Words words, int from, int to) {
    return from > to ? words >> (from - to) : words << (to - from);
}

INLINE Words nibbles(Words words, int which) {
    return (words >> 4 * which) & LOW_NIBBLES;
}

/* For blocks that begin with their only scale. */
INLINE Scales leading_scale(Block *block, GroupScales *groups) {
    (void)groups;
    Words head[4];
    read_16_bytes(block, 0, head);
    return (Scales){.scale = floats_of_f16(head[0] & 0xffff)};
}

INLINE Words quad_q8_0(Block *block, int index) {
    return field_word(block, offsetof(BlockQ8_0, quants), index, true) ^ BYTE_ZERO * 0x01010101U;
}

INLINE Words quad_of_nibbles(Block *block, size_t offset, int index) {
    return nibbles(field_word(block, offset, index % 4, index < 4), index / 4);
}

INLINE Words quad_q4_0(Block *block, int index) {
    return quad_of_nibbles(block, offsetof(BlockQ4_0, nibbles), index);
}

/* Q5_0 and Q5_1 leave their fifth bits in words[0]. A quad's four go to the top of a byte, which is
 * copied to all four bytes; each keeps its own bit, and is then 0 or at least 16. */
INLINE Words fifth_bits(const Block *block, int index) {
    int byte = index / 2;
    Words copies = pick_bytes(block->words[0] << (index % 2 ? 0 : 4), byte, byte, byte, byte);
    return smaller_bytes(copies & 0x80402010U, (Words){0} + FIFTH_BITS);
}

INLINE Scales scales_q5_0(Block *block, GroupScales *groups) {
    Words head[4];
    read_16_bytes(block, 0, head);
    Scales scales = leading_scale(block, groups);
    block->words[0] = head[0] >> 16 | head[1] << 16;
    return scales;
}

INLINE Words quad_q5_0(Block *block, int index) {
    return quad_of_nibbles(block, offsetof(BlockQ5_0, nibbles), index) | fifth_bits(block, index);
}

INLINE Scales scales_q5_1(Block *block, GroupScales *groups) {
    (void)groups;
    Words head[4];
    read_16_bytes(block, 0, head);
    block->words[0] = head[1];
    return (Scales){floats_of_f16(head[0] & 0xffff), floats_of_f16(head[0] >> 16)};
}

INLINE Words quad_q5_1(Block *block, int index) {
    return quad_of_nibbles(block, offsetof(BlockQ5_1, nibbles), index) | fifth_bits(block, index);
}

/* Q5_K begins in the same way. */
INLINE Scales scales_q4_k(Block *block, GroupScales *groups) {
    Words head[4];
    read_16_bytes(block, 0, head);
    Words scales[2] = {head[1] & 0x3f3f3f3f, nibbles(head[3], 0) | (head[1] >> 2 & 0x30303030)};
    Words minimums[2] = {head[2] & 0x3f3f3f3f, nibbles(head[3], 1) | (head[2] >> 2 & 0x30303030)};
    UNROLLED
    for (int group = 0; group < 8; group++) {
        groups->scales[group] = multiplier(scales[group / 4], group % 4, false);
    }
    UNROLLED
    for (int pair = 0; pair < 4; pair++) {
        int byte = pair % 2 * 2;
        groups->minimums[pair] = pick_bytes(minimums[pair / 2], byte, NO_BYTE, byte + 1, NO_BYTE);
    }
    return (Scales){floats_of_f16(head[0] & 0xffff), -floats_of_f16(head[0] >> 16)};
}

INLINE Words quad_of_paired_groups(Block *block, size_t offset, int index) {
    int group = index / 8;
    return nibbles(field_word(block, offset, group / 2 * 8 + index % 8, group % 2 == 0), group % 2);
}

INLINE Words quad_q4_k(Block *block, int index) {
    return quad_of_paired_groups(block, offsetof(BlockQ4_K, nibbles), index);
}

INLINE Words quad_q5_k(Block *block, int index) {
    Words high = field_word(block, offsetof(BlockQ5_K, high_bits), index % 8, index < 8);
    return quad_of_paired_groups(block, offsetof(BlockQ5_K, nibbles), index) |
           (move_bits(high, index / 8, 4) & FIFTH_BITS);
}

INLINE Scales scales_q6_k(Block *block, GroupScales *groups) {
    Words scales[4];
    read_16_bytes(block, offsetof(BlockQ6_K, group_scales), scales);
    UNROLLED
    for (int group = 0; group < 16; group++) {
        groups->scales[group] = multiplier(scales[group / 4], group % 4, true);
    }
    UNROLLED
    for (int pair = 0; pair < 8; pair++) {
        int byte = pair % 2 * 2;
        Words high = pick_bytes(scales[pair / 2], NO_BYTE, byte, NO_BYTE, byte + 1);
        groups->minimums[pair] = (Words)((Shorts)high >> 8);
    }
    Words tail[4];
    read_16_bytes(block, sizeof(BlockQ6_K) - 16, tail);
    Floats scale = floats_of_f16(tail[3] >> 16);
    return (Scales){scale, scale * -32.0F};
}

/* Runs that share words come together, so that few words are live at once. */
static const uint8_t RUN_ORDER_Q6_K[] = {0, 4, 2, 6, 1, 5, 3, 7, 8, 12, 10, 14, 9, 13, 11, 15};

INLINE Words quad_q6_k(Block *block, int index) {
    int half = index / 32;
    int quarter = index % 32 / 8;
    Words high =
        field_word(block, offsetof(BlockQ6_K, high_pairs), half * 8 + index % 8, quarter == 0);
    Words low =
        field_word(block, offsetof(BlockQ6_K, nibbles), half * 16 + index % 16, quarter < 2);
    return nibbles(low, quarter / 2) | (move_bits(high, quarter * 2, 4) & 0x30303030);
}

/* clang-format off */
static const Format /*  size, bytes,             group, bits, zero, has_minimum, ... */
    FORMAT_Q8_0 = { 32, sizeof(BlockQ8_0), 32, 8, BYTE_ZERO, false, leading_scale, quad_q8_0},
    FORMAT_Q4_0 = { 32, sizeof(BlockQ4_0), 32, 4,  8, false, leading_scale, quad_q4_0},
    FORMAT_Q5_0 = { 32, sizeof(BlockQ5_0), 32, 5, 16, false, scales_q5_0, quad_q5_0},
    FORMAT_Q5_1 = { 32, sizeof(BlockQ5_1), 32, 5,  0, true,  scales_q5_1, quad_q5_1},
    FORMAT_Q4_K = {256, sizeof(BlockQ4_K), 32, 4,  0, true,  scales_q4_k, quad_q4_k},
    FORMAT_Q5_K = {256, sizeof(BlockQ5_K), 32, 5,  0, true,  scales_q4_k, quad_q5_k},
    FORMAT_Q6_K = {256, sizeof(BlockQ6_K), 16, 6,  0, true,  scales_q6_k, quad_q6_k, RUN_ORDER_Q6_K};
/* clang-format on */
