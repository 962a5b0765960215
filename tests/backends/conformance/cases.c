/* The shapes at which the ops are tried. */
#include "tests/backends/conformance/cases.h"

static const char *const gating_names[] = {
    [GATING_SILU] = "silu",
    [GATING_GELU] = "gelu",
    [GATING_CLAMPED] = "clamped",
};

static void try_gather(Suite *suite) {
    for (ElementType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        Case shape = {build_gather, 1, 256, 7, type};
        trial(suite, shape, "gather %s", name_of(type));
        shape = (Case){build_gather, 9, fits(type, 96) ? 96 : 768, 5, type, .gaps = true};
        trial(suite, shape, "gather %s", name_of(type));
    }
    Case shape = {build_gather_activation, 65, 37, 4, .values = VALUES_POISONED, .gaps = true};
    trial(suite, shape, "gather activation");
}

static void try_rows(Suite *suite, Values values, int rows, int columns, bool gaps) {
    static const struct {
        const char *name;
        void (*build)(Scene *, const Case *);
    } ops[] = {
        {"rms_norm", build_rms_norm},
        {"add", build_add},
        {"swiglu", build_swiglu},
        {"sigmoid_gate", build_sigmoid_gate},
    };
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        Case shape = {ops[i].build, rows, columns, .values = values, .gaps = gaps};
        shape.head_size = columns;
        trial(suite, shape, "%s %s columns=%d", ops[i].name, values_names[values], columns);
    }
}

static void try_row_variants(Suite *suite, Values values, int rows, int columns, bool gaps) {
    const Case base = {build_swiglu, rows, columns, .values = values, .gaps = gaps};
    Case shape = base;
    for (shape.gating = GATING_GELU; shape.gating <= GATING_CLAMPED; shape.gating++) {
        trial(suite, shape, "swiglu %s %s columns=%d", gating_names[shape.gating],
              values_names[values], columns);
    }
    shape = base;
    shape.build = build_sigmoid_gate;
    shape.wide_gate = true;
    trial(suite, shape, "sigmoid_gate wide %s columns=%d", values_names[values], columns);
    shape.build = build_scale;
    for (int variant = 0; variant < 3; variant++) {
        shape.cap = variant == 2 ? 30 : 1.5F * (float)variant;
        shape.in_place = (variant + gaps) % 2;
        trial(suite, shape, "scale %s cap=%g columns=%d%s", values_names[values], shape.cap,
              columns, shape.in_place ? " in place" : "");
    }
}

static void try_heads(Suite *suite) {
    static const int sizes[] = {8, 24, 64, 80, 128, 256};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        int size = sizes[i];
        Case shape = {build_rms_norm, few_batches[i % 3], 3 * size, .gaps = i % 2};
        shape.heads = 3;
        shape.head_size = size;
        trial(suite, shape, "rms_norm head=%d", size);
        shape.build = build_rope;
        for (int variant = 0; variant < 4; variant++) {
            shape.pairing = variant % 2 ? ROPE_NEIGHBOURS : ROPE_HALVES;
            shape.pairs = variant / 2 ? size / 4 + 1 : size / 2;
            shape.values = i == 1 ? VALUES_POISONED : VALUES_PLAIN;
            trial(suite, shape, "rope %s %s head=%d pairs=%d", values_names[shape.values],
                  variant % 2 ? "neighbours" : "halves", size, shape.pairs);
            shape.pairs = size / 4;
            shape.first = variant / 2 ? size / 2 : 3;
            trial(suite, shape, "rope %s %s head=%d first=%d", values_names[shape.values],
                  variant % 2 ? "neighbours" : "halves", size, shape.first);
            shape.first = 0;
        }
    }
}

void try_matmul_shape(Suite *suite, const char *label, Case shape) {
    shape.build = build_matmul;
    if (fits(shape.type, shape.columns)) {
        trial(suite, shape, "matmul %s %s%s %dx%d%s%s", name_of(shape.type), label,
              values_names[shape.values], shape.outputs, shape.columns, shape.bias ? " bias" : "",
              shape.precise ? " precise" : "");
    }
}

static void try_matmul(Suite *suite, ElementType type) {
    static const int tails[] = {1, 37, 32, 96, 576, 896, 1408, 256, 1280, 4352};
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        Case shape = {NULL, batches[i], 512, 35, type, VALUES_EXACT, .gaps = i % 2};
        shape.bias = i % 3 == 1;
        try_matmul_shape(suite, "", shape);
    }
    for (size_t i = 0; i < COUNT_OF(few_batches); i++) {
        int rows = few_batches[i];
        for (size_t j = 0; j < COUNT_OF(tails); j++) {
            int outputs = tails[j] > 1000 ? 3 : 1 + 8 * (int)((i + j) % 3);
            Case shape = {NULL, rows, tails[j], outputs, type, VALUES_EXACT, .gaps = j % 2};
            try_matmul_shape(suite, "f7 ", shape);
        }
        for (size_t j = 0; j < COUNT_OF(ordinary_and_extreme); j++) {
            try_matmul_shape(suite, "", (Case){NULL, rows, 256, 16, type, ordinary_and_extreme[j]});
        }
        try_matmul_shape(suite, "", (Case){NULL, rows, 256, 16, type, VALUES_SPARSE});
        if (!type_is_quantized(type)) {
            try_matmul_shape(suite, "", (Case){NULL, rows, 256, 9, type, .precise = true});
        }
    }
    try_matmul_shape(suite, "", (Case){NULL, 3, 256, 531, type, VALUES_EXACT, .bias = true});
    try_matmul_shape(suite, "", (Case){NULL, 19, 256, 147, type, VALUES_EXACT, .bias = true});
    try_matmul_shape(suite, "", (Case){NULL, 290, 256, 5, type, VALUES_EXACT});
}

void try_head_matmul_shape(Suite *suite, const char *label, Case shape) {
    shape.build = build_head_matmul;
    trial(suite, shape, "head_matmul %s %s%s %d of %dx%d, %d and %d spare", name_of(shape.type),
          label, values_names[shape.values], shape.heads, shape.outputs, shape.columns,
          shape.spare_out, shape.spare_in);
}

static void try_head_matmul(Suite *suite) {
    static const ElementType types[] = {TYPE_F32, TYPE_F16, TYPE_Q8_0, TYPE_Q4_K};
    for (ElementType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        for (int rows = 1; rows < 20; rows += 18) {
            int columns = fits(type, 96) ? 96 : 256;
            Case shape = {NULL,         rows,      fits(type, 37) ? 37 : columns, 7, type,
                          VALUES_EXACT, .heads = 3};
            shape.gaps = (type + (rows > 1)) % 2;
            shape.spare_in = shape.gaps ? 5 : 0;
            shape.spare_out = shape.gaps ? 0 : 3;
            try_head_matmul_shape(suite, "", shape);
        }
    }
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        Case shape = {NULL,         batches[i],   256,           35,
                      types[i % 4], VALUES_EXACT, .gaps = i % 2, .heads = 1 + i % 3};
        shape.spare_in = shape.spare_out = 64 * (int)(i % 2);
        try_head_matmul_shape(suite, "", shape);
    }
    for (size_t i = 0; i < COUNT_OF(few_batches); i++) {
        for (size_t j = 0; j < COUNT_OF(ordinary_and_extreme); j++) {
            Case shape = {NULL,      few_batches[i],     256,
                          9,         types[(i + j) % 4], ordinary_and_extreme[j],
                          .heads = 4};
            try_head_matmul_shape(suite, "", shape);
        }
    }
    try_head_matmul_shape(suite, "",
                          (Case){NULL, 4100, 32, 1, TYPE_Q8_0, VALUES_EXACT, .heads = 1});
    for (int rows = 1; suite->large && rows < 100; rows += 69) {
        Case shape = {NULL, rows, 128, 512, TYPE_Q8_0, VALUES_EXACT, .heads = rows == 1 ? 128 : 16};
        shape.spare_in = shape.spare_out = 64;
        try_head_matmul_shape(suite, "large ", shape);
        try_head_matmul_shape(suite, "large ",
                              (Case){NULL, rows, 512, 128, TYPE_Q4_K, VALUES_EXACT, .heads = 16});
    }
}

Case experts_case(int rows, int columns, int hidden, ElementType type, Values values) {
    return (Case){build_experts, rows,         columns,   hidden,          type,
                  values,        .experts = 5, .used = 2, .up_type = type, .down_type = type};
}

void try_experts_shape(Suite *suite, const char *label, Case shape) {
    trial(suite, shape, "experts %s/%s/%s %s%s %dx%d, %d of %d", name_of(shape.type),
          name_of(shape.up_type), name_of(shape.down_type), label, values_names[shape.values],
          shape.outputs, shape.columns, shape.used, shape.experts);
}

static void try_experts(Suite *suite) {
    for (ElementType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        int columns = fits(type, 96) ? 96 : 256;
        int hidden = fits(type, 32) ? 32 : 256;
        try_experts_shape(suite, "", experts_case(1, columns, hidden, type, VALUES_EXACT));
        Case shape = experts_case(13, columns, hidden, type, VALUES_EXACT);
        shape.gaps = true;
        try_experts_shape(suite, "", shape);
    }
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        Case shape = experts_case(batches[i], 64, 32, TYPE_Q8_0, VALUES_PLAIN);
        shape.crowded = i % 2 == 0;
        shape.replay = true;
        try_experts_shape(suite, shape.crowded ? "crowded " : "", shape);
    }
    for (size_t i = 0; i < COUNT_OF(few_batches); i++) {
        for (size_t j = 0; j < COUNT_OF(ordinary_and_extreme); j++) {
            Case shape = experts_case(few_batches[i], 256, 32, TYPE_Q4_K, ordinary_and_extreme[j]);
            shape.up_type = j == 0 ? TYPE_F16 : TYPE_Q6_K;
            shape.down_type = i == 1 ? TYPE_BF16 : TYPE_Q5_0;
            try_experts_shape(suite, "f7 ", shape);
        }
    }
    Case shape = experts_case(3, 32, 32, TYPE_Q8_0, VALUES_EXACT);
    shape.experts = MAX_EXPERTS;
    shape.used = MAX_EXPERTS_USED;
    try_experts_shape(suite, "", shape);
    shape.rows = 20;
    shape.experts = shape.used = 1;
    try_experts_shape(suite, "", shape);
}

static void try_shared_experts(Suite *suite, int rows, bool accumulate) {
    static const int absences[] = {0, 2, 4, 5};
    for (size_t i = 0; i < COUNT_OF(absences); i++) {
        Case shape = experts_case(rows, 64, 32, i == 2 ? TYPE_F16 : TYPE_Q8_0, VALUES_EXACT);
        shape.used = 4;
        shape.absent = absences[i];
        if (i == 1) {
            shape.up_type = TYPE_Q5_0;
            shape.bias = true;
            shape.gating = GATING_CLAMPED;
        }
        shape.accumulate = accumulate;
        shape.gaps = i % 2;
        shape.replay = true;
        trial(suite, shape, "experts %s, %d of %d absent%s", name_of(shape.type), shape.absent,
              shape.experts, accumulate ? ", accumulated" : "");
    }
}

static void try_expert_variants(Suite *suite, int rows) {
    for (int variant = 0; variant < 6; variant++) {
        Values values = variant == 5 ? VALUES_POISONED : VALUES_EXACT;
        Case shape = experts_case(rows, 64, 32, variant % 2 ? TYPE_Q8_0 : TYPE_F32, values);
        shape.gating = variant % 3;
        shape.bias = variant != 1;
        shape.gaps = variant > 2;
        shape.absent = variant == 2 || variant == 3 ? 2 : 0;
        shape.accumulate = variant == 2;
        trial(suite, shape, "experts %s %s %s%s, %d absent", name_of(shape.type),
              values_names[values], gating_names[shape.gating], shape.bias ? " bias" : "",
              shape.absent);
    }
}

static void try_segments(Suite *suite, ElementType type, int rows, bool variant) {
    int width = fits(type, 64) ? 64 : 256;
    Case shape = experts_case(rows, width, width, type, VALUES_PLAIN);
    shape.heads = 4;
    shape.kv_heads = 2;
    shape.head_size = width / 4;
    shape.pairs = width / 8;
    shape.history = 20;
    shape.sequences = MIN(rows, 2);
    shape.pairing = variant ? ROPE_NEIGHBOURS : ROPE_HALVES;
    shape.bias = shape.normalize = shape.gaps = variant;
    shape.replay = rows == 1;
    shape.gating = variant ? GATING_GELU : GATING_SILU;
    static const struct {
        const char *name;
        void (*build)(Scene *, const Case *);
    } segments[] = {
        {"attention block", build_attention_block},
        {"dense block", build_dense_block},
        {"expert block", build_expert_block},
        {"product lookalikes", build_product_lookalikes},
        {"attention lookalikes", build_attention_lookalikes},
        {"view lookalikes", build_view_lookalikes},
    };
    for (size_t i = 0; i < COUNT_OF(segments); i++) {
        shape.build = segments[i].build;
        trial(suite, shape, "segment %s %s", segments[i].name, name_of(type));
    }
    if (variant) {
        shape.quantized_cache = true;
        shape.head_size = MAX(shape.head_size, 32);
        shape.build = build_attention_block;
        trial(suite, shape, "segment attention block %s", name_of(type));
        shape.build = build_attention_lookalikes;
        trial(suite, shape, "segment attention lookalikes %s", name_of(type));
    }
    shape.build = build_latent_block;
    shape.kv_heads = 1;
    shape.heads = 2;
    shape.latent_size = shape.first = width;
    shape.pairs = 16;
    shape.head_size = width + 2 * shape.pairs;
    trial(suite, shape, "segment latent block %s", name_of(type));
}

/* A GPU takes long rows of a few tokens in several chunks, and wide activations in several blocks.
 */
static void try_long_rows(Suite *suite) {
    static const ElementType types[] = {TYPE_F32, TYPE_BF16, TYPE_Q8_0, TYPE_Q6_K, TYPE_MXFP4};
    static const int widths[] = {2568, 10248, 9664, 12544, 19296};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        Case shape = {NULL, i % 2 ? 5 : 1, widths[i], 3, types[i], VALUES_EXACT, .bias = i == 2};
        try_matmul_shape(suite, "long ", shape);
    }
    for (int rows = 1; rows <= 8; rows += 7) {
        Case shape = experts_case(rows, 32, rows == 1 ? 8288 : 160, TYPE_Q8_0, VALUES_PLAIN);
        shape.build = build_dense_block;
        trial(suite, shape, "segment wide dense block");
        shape.build = build_expert_block;
        shape.outputs = rows == 1 ? 4128 : 96;
        trial(suite, shape, "segment wide expert block");
    }
    Case shape = {
        build_attention_block, 5,          1184,        0, TYPE_Q8_0, .heads = 2, .kv_heads = 1,
        .head_size = 32,       .pairs = 8, .history = 5};
    trial(suite, shape, "segment wide attention block");
}

/* Enough work to fill a card, where races between blocks show, and to need several tiles. */
static void try_large(Suite *suite) {
    /* Size tests the frames, which all types of a kind share. */
    static const ElementType kinds[] = {TYPE_F32,  TYPE_F16,   TYPE_BF16, TYPE_Q8_0,
                                        TYPE_Q5_1, TYPE_MXFP4, TYPE_Q4_K, TYPE_IQ3_S};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        ElementType type = kinds[i];
        try_matmul_shape(suite, "large ", (Case){NULL, 1, 2048, 4099, type, VALUES_EXACT});
        try_matmul_shape(suite, "large ", (Case){NULL, 140, 2048, 300, type, VALUES_EXACT});
    }
    try_matmul_shape(suite, "large ", (Case){NULL, 10, 2048, 33001, TYPE_Q6_K, VALUES_EXACT});
    try_matmul_shape(suite, "large ", (Case){NULL, 512, 8192, 130, TYPE_Q4_K, VALUES_EXACT});
    for (int rows = 1; rows <= 40; rows += 39) {
        Case shape = experts_case(rows, 2048, 768, TYPE_Q4_K, VALUES_EXACT);
        shape.down_type = TYPE_Q6_K;
        shape.experts = 12;
        shape.used = rows == 1 ? 8 : 2;
        try_experts_shape(suite, "large ", shape);
    }
    /* Here the last of many blocks read what the others wrote. */
    for (int rows = 1; rows <= 8; rows += 7) {
        Case shape = experts_case(rows, 1024, 512, TYPE_Q4_K, VALUES_PLAIN);
        shape.build = build_expert_block;
        trial(suite, shape, "segment large expert block");
        shape = (Case){build_attention_block,
                       rows,
                       2048,
                       0,
                       TYPE_Q4_K,
                       .heads = 16,
                       .kv_heads = 4,
                       .head_size = 128,
                       .pairs = 64,
                       .history = 5};
        trial(suite, shape, "segment large attention block");
        shape.columns = 7168;
        shape.heads = shape.kv_heads = 2;
        trial(suite, shape, "segment large attention block");
    }
}

void check_ops(Suite *suite) {
    try_gather(suite);
    for (size_t i = 0; i < COUNT_OF(ordinary_and_extreme); i++) {
        try_rows(suite, ordinary_and_extreme[i], 1, 4100, false);
        try_rows(suite, ordinary_and_extreme[i], 9, 576, false);
        try_rows(suite, ordinary_and_extreme[i], 65, 37, true);
        try_row_variants(suite, ordinary_and_extreme[i], 1, 1100, false);
        try_row_variants(suite, ordinary_and_extreme[i], 33, 37, true);
    }
    trial(suite, (Case){build_scale, 66000, 2, .gaps = true},
          "scale more rows than a grid is high");
    try_heads(suite);
    for (ElementType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        try_matmul(suite, type);
    }
    try_head_matmul(suite);
    try_long_rows(suite);
    try_attention(suite, TYPE_F16);
    try_attention(suite, TYPE_Q8_0);
    try_recurrent(suite);
    try_route(suite);
    try_top_k(suite);
    try_experts(suite);
    try_gemm_tiles(suite);
    for (size_t i = 0; i < COUNT_OF(few_batches); i++) {
        try_shared_experts(suite, few_batches[i], false);
        try_shared_experts(suite, few_batches[i], true);
        try_expert_variants(suite, few_batches[i]);
    }
    for (int variant = 0; variant < 2; variant++) {
        try_segments(suite, TYPE_F16, 1, variant);
        try_segments(suite, TYPE_Q8_0, variant ? 1 : 17, variant);
        try_segments(suite, TYPE_Q4_K, variant ? 3 : 1, variant);
        try_segments(suite, variant ? TYPE_Q5_0 : TYPE_F32, 17, variant);
    }
    if (suite->large) {
        try_large(suite);
    }
}
