/* BF16 weights times activations that are rounded to BF16, with AVX-512 BF16. A step of tokens is
 * rounded a span at a time, and serves all the tile's rows from the first-level cache. */
#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/vector.h"

enum {
    PAIR_COLUMNS = 2 * LANES, /* in a vector */
    SPAN_COLUMNS = 2048,
    BF16_ROWS = 4,
    BF16_TOKENS = 6,
};

typedef struct RoundedSpan {
    Words x[SPAN_COLUMNS / PAIR_COLUMNS][BF16_TOKENS]; /* zero past the last token and column */
    int64_t column, columns;
    int token, tokens;
} RoundedSpan;

static void round_span(const Tile *tile, RoundedSpan *span) {
    for (int t = 0; t < BF16_TOKENS; t++) {
        int token = span->token + MIN(t, span->tokens - 1);
        const float *x = (const float *)tile->x + token * tile->x_stride + span->column;
        for (int64_t i = 0; i < span->columns; i += PAIR_COLUMNS) {
            int64_t left = t < span->tokens ? span->columns - i : 0;
            Floats second = left > LANES ? load_floats(x + i + LANES, left - LANES) : spread(0);
            span->x[i / PAIR_COLUMNS][t] = round_to_bf16(load_floats(x + i, left), second);
        }
    }
}

typedef Floats Bf16Sums[BF16_TOKENS][BF16_ROWS];

INLINE void add_bf16_columns(const uint8_t *const rows[BF16_ROWS], const RoundedSpan *span,
                             int64_t i, int64_t count, Bf16Sums sums) {
    Words weights[BF16_ROWS] = {0};
    UNROLLED
    for (int r = 0; r < BF16_ROWS; r++) {
        memcpy(&weights[r], rows[r] + (span->column + i) * sizeof(uint16_t),
               count * sizeof(uint16_t));
    }
    UNROLLED
    for (int t = 0; t < BF16_TOKENS; t++) {
        UNROLLED
        for (int r = 0; r < BF16_ROWS; r++) {
            sums[t][r] = add_bf16_products(sums[t][r], weights[r], span->x[i / PAIR_COLUMNS][t]);
        }
    }
}

static void multiply_span(const Tile *tile, const RoundedSpan *span, int64_t first_row) {
    const uint8_t *rows[BF16_ROWS];
    for (int r = 0; r < BF16_ROWS; r++) {
        rows[r] = tile_row(tile, first_row + r);
    }
    Bf16Sums sums = {0};
    int64_t i = 0;
    for (; i + PAIR_COLUMNS <= span->columns; i += PAIR_COLUMNS) {
        add_bf16_columns(rows, span, i, PAIR_COLUMNS, sums);
    }
    if (i < span->columns) {
        add_bf16_columns(rows, span, i, span->columns - i, sums);
    }
    UNROLLED
    for (int t = 0; t < BF16_TOKENS; t++) {
        UNROLLED
        for (int r = 0; r < BF16_ROWS; r++) {
            if (t < span->tokens && first_row + r < tile->rows) {
                float *out = tile->out + (span->token + t) * tile->out_stride + first_row + r;
                *out = (span->column > 0 ? *out : 0) + sum_of_lanes(sums[t][r]);
            }
        }
    }
}

static void multiply_in_bf16(const Tile *tile) {
    RoundedSpan span;
    for (span.token = 0; span.token < tile->tokens; span.token += BF16_TOKENS) {
        span.tokens = MIN(tile->tokens - span.token, BF16_TOKENS);
        for (span.column = 0; span.column < tile->columns; span.column += SPAN_COLUMNS) {
            span.columns = MIN(tile->columns - span.column, SPAN_COLUMNS);
            round_span(tile, &span);
            for (int64_t row = 0; row < tile->rows; row += BF16_ROWS) {
                multiply_span(tile, &span, row);
            }
        }
    }
}
