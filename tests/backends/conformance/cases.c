/* The shapes at which the ops are tried. */
#include "base/arithmetic.h"
#include "tests/backends/conformance/trial.h"

/* Around the sizes at which backends change kernels, or fill a tile. */
static const int batches[] = {1, 2, 8, 9, 63, 64, 65};
static const int few_batches[] = {1, 5, 33};

static const char *const values_names[] = {
    [VALUES_PLAIN] = "plain",   [VALUES_EXACT] = "exact",  [VALUES_SPARSE] = "sparse",
    [VALUES_HUGE] = "p12 huge", [VALUES_POISONED] = "nan",
};
static const Values ordinary_and_extreme[] = {VALUES_PLAIN, VALUES_HUGE, VALUES_POISONED};

static const char *name_of(ElementType type) {
    return type_traits(type)->name;
}

static bool fits(ElementType type, int columns) {
    return columns % type_traits(type)->block_size == 0;
}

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
        }
    }
}

static void try_matmul_shape(Suite *suite, const char *label, Case shape) {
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

static void try_attention_shape(Suite *suite, const char *label, Case shape) {
    shape.build = build_attention;
    trial(suite, shape, "attention %s heads=%d/%dx%d history=%d", label, shape.heads,
          shape.kv_heads, shape.head_size, shape.history);
}

/* A head size is rounded up to what the cache's type allows. */
static Case attention_case(ElementType type, int rows, int heads, int kv_heads, int head_size,
                           int history) {
    return (Case){.rows = rows,
                  .heads = heads,
                  .kv_heads = kv_heads,
                  .head_size = (int)round_up(head_size, type_traits(type)->block_size),
                  .history = history,
                  .quantized_cache = type == TYPE_Q8_0};
}

static void try_attention_sizes(Suite *suite, ElementType type) {
    static const int groups[][2] = {{1, 1}, {3, 3}, {9, 3}, {7, 1}, {16, 2}, {20, 1}};
    static const int histories[] = {0, 1, 30, 31, 32, 255, 256, 1100};
    int step = MAX(8, type_traits(type)->block_size);
    for (int size = step; size <= MAX_HEAD_SIZE; size += size < 128 ? step : 32) {
        Case shape = attention_case(type, 1, 2, 1, size, 37);
        shape.gaps = size / step % 2;
        try_attention_shape(suite, "size", shape);
        shape.rows = 10;
        shape.history = 27;
        try_attention_shape(suite, "size", shape);
    }
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        try_attention_shape(suite, "group",
                            attention_case(type, 1, groups[i][0], groups[i][1], 32, 40));
        try_attention_shape(suite, "group",
                            attention_case(type, 11, groups[i][0], groups[i][1], 16, 5));
    }
    for (size_t i = 0; i < COUNT_OF(histories); i++) {
        try_attention_shape(suite, "depth", attention_case(type, 1, 4, 2, 64, histories[i]));
        try_attention_shape(suite, "depth", attention_case(type, 9, 2, 1, 16, histories[i]));
    }
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        try_attention_shape(suite, "batch",
                            attention_case(type, batches[i], 2, 1, 32, i % 2 ? 21 : 0));
    }
}

static void try_attention_features(Suite *suite, ElementType type, int rows) {
    static const int windows[] = {1, 7, 32, 33, 290};
    const Case base = attention_case(type, rows, 4, 2, 16, 70);
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        Case shape = attention_case(type, rows, 2, 1, 16, windows[i] > 100 ? 600 : 70);
        shape.window = windows[i];
        shape.build = build_attention;
        trial(suite, shape, "attention window=%d", shape.window);
    }
    Case shape = base;
    shape.sequences = MIN(rows, 4);
    shape.gaps = true;
    try_attention_shape(suite, "several sequences", shape);
    shape.sequences = rows;
    shape.window = 20;
    try_attention_shape(suite, "a sequence for each row", shape);

    shape = base;
    shape.rewind = 50;
    try_attention_shape(suite, "before stale tokens", shape);
    shape = base;
    shape.spare_context = 5000;
    shape.replay = true;
    try_attention_shape(suite, "replayed in a long context", shape);
    shape = base;
    shape.sharpness = 80;
    try_attention_shape(suite, "scores that overflow an exponential", shape);
    shape = base;
    shape.values = VALUES_POISONED;
    shape.sequences = MIN(rows, 3);
    try_attention_shape(suite, "nan", shape);
    if (type == TYPE_Q8_0) {
        shape = attention_case(type, rows, 2, 1, 160, 12);
        shape.uneven = true;
        try_attention_shape(suite, "p12 uneven blocks", shape);
    }
}

static void try_attention(Suite *suite, ElementType type) {
    try_attention_sizes(suite, type);
    for (size_t i = 0; i < COUNT_OF(few_batches); i++) {
        try_attention_features(suite, type, few_batches[i]);
    }
}

static void try_route(Suite *suite) {
    static const int sizes[][2] = {
        {1, 1}, {4, 4}, {8, 2}, {60, 4}, {128, 8}, {257, 6}, {MAX_EXPERTS, MAX_EXPERTS_USED}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (int variant = 0; variant < 3; variant++) {
            Case shape = {build_route, few_batches[(i + variant) % 3], .gaps = (i + variant) % 2};
            shape.experts = sizes[i][0];
            shape.used = sizes[i][1];
            shape.normalize = variant == 1 || (variant == 2 && i % 2);
            shape.values = variant == 2 ? VALUES_POISONED : VALUES_PLAIN;
            trial(suite, shape, "route %s %d of %d%s", values_names[shape.values], shape.used,
                  shape.experts, shape.normalize ? " normalized" : "");
        }
    }
}

static Case experts_case(int rows, int columns, int hidden, ElementType type, Values values) {
    return (Case){build_experts, rows,         columns,   hidden,          type,
                  values,        .experts = 5, .used = 2, .up_type = type, .down_type = type};
}

static void try_experts_shape(Suite *suite, const char *label, Case shape) {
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
        shape.accumulate = accumulate;
        shape.gaps = i % 2;
        shape.replay = true;
        trial(suite, shape, "experts %s, %d of %d absent%s", name_of(shape.type), shape.absent,
              shape.experts, accumulate ? ", accumulated" : "");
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
    static const struct {
        const char *name;
        void (*build)(Scene *, const Case *);
    } segments[] = {
        {"attention block", build_attention_block},
        {"dense block", build_dense_block},
        {"expert block", build_expert_block},
        {"product lookalikes", build_product_lookalikes},
        {"attention lookalikes", build_attention_lookalikes},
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
}

/* Enough work to fill a card, where races between blocks show, and to need several tiles. */
static void try_large(Suite *suite) {
    for (ElementType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        try_matmul_shape(suite, "large ", (Case){NULL, 1, 2048, 4099, type, VALUES_EXACT});
        try_matmul_shape(suite, "large ", (Case){NULL, 140, 2048, 300, type, VALUES_EXACT});
    }
    try_matmul_shape(suite, "large ", (Case){NULL, 10, 2048, 33001, TYPE_Q6_K, VALUES_EXACT});
    try_matmul_shape(suite, "large ", (Case){NULL, 512, 8192, 130, TYPE_Q4_K, VALUES_EXACT});
    for (int quantized = 0; quantized < 2; quantized++) {
        ElementType type = quantized ? TYPE_Q8_0 : TYPE_F16;
        try_attention_shape(suite, "large", attention_case(type, 1, 32, 4, 128, 9000));
        try_attention_shape(suite, "large", attention_case(type, 300, 8, 2, 64, 500));
    }
    for (int rows = 1; rows <= 40; rows += 39) {
        Case shape = experts_case(rows, 2048, 768, TYPE_Q4_K, VALUES_EXACT);
        shape.down_type = TYPE_Q6_K;
        shape.experts = 12;
        shape.used = rows == 1 ? 8 : 2;
        try_experts_shape(suite, "large ", shape);
    }
}

void check_ops(Suite *suite) {
    try_gather(suite);
    for (size_t i = 0; i < COUNT_OF(ordinary_and_extreme); i++) {
        try_rows(suite, ordinary_and_extreme[i], 1, 4100, false);
        try_rows(suite, ordinary_and_extreme[i], 9, 576, false);
        try_rows(suite, ordinary_and_extreme[i], 65, 37, true);
    }
    try_heads(suite);
    for (ElementType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        try_matmul(suite, type);
    }
    try_attention(suite, TYPE_F16);
    try_attention(suite, TYPE_Q8_0);
    try_route(suite);
    try_experts(suite);
    for (size_t i = 0; i < COUNT_OF(few_batches); i++) {
        try_shared_experts(suite, few_batches[i], false);
        try_shared_experts(suite, few_batches[i], true);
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
