#include "tests/backends/conformance/builders.h"

#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/blocks.h"

static Tensor input(Scene *scene, const Case *shape, const char *name, int columns) {
    return scene_input(scene, name, shape->values, shape->rows, columns);
}

static Tensor plain_input(Scene *scene, const Case *shape, const char *name, int columns) {
    return scene_input(scene, name, VALUES_PLAIN, shape->rows, columns);
}

static Tensor output(Scene *scene, const char *name, int64_t rows, int64_t columns) {
    return scene_output(scene, name, TYPE_F32, (int)rows, (int)columns);
}

static Tensor columns_of(Tensor tensor, int first, int count) {
    tensor.data = (float *)tensor.data + first;
    tensor.columns = count;
    return tensor;
}

static Tensor gather(Scene *scene, const char *name, Tensor table, int rows) {
    Tensor indices = scene_indices(scene, "indices", rows, (int)table.rows);
    ((int32_t *)indices.data)[rows - 1] = (int32_t)table.rows - 1;
    Tensor out = output(scene, name, rows, table.columns);
    scene_add(scene, (Op){OP_GATHER, .gather = {out, table, indices}});
    return out;
}

static void norm_into(Scene *scene, Tensor out, Tensor x, int64_t run) {
    Tensor weight = scene_vector(scene, (int)run);
    scene_add(scene, (Op){OP_RMS_NORM, .rms_norm = {out, x, weight, 1e-3F}});
}

static Tensor norm(Scene *scene, const char *name, Tensor x, int64_t run) {
    Tensor out = output(scene, name, x.rows, x.columns);
    norm_into(scene, out, x, run);
    return out;
}

static Tensor linear(Scene *scene, const Case *shape, const char *name, Tensor x, int outputs) {
    MatmulOp op = {output(scene, name, x.rows, outputs), x, .precise = shape->precise};
    op.weight = scene_weight(scene, shape->type, outputs, (int)x.columns);
    if (shape->bias) {
        op.bias = scene_vector(scene, outputs);
    }
    scene_add(scene, (Op){OP_MATMUL, .matmul = op});
    return op.out;
}

static void add(Scene *scene, Tensor target, Tensor x) {
    scene_add(scene, (Op){OP_ADD, .add = {target, x}});
}

static void swiglu(Scene *scene, Tensor gate, Tensor up) {
    scene_add(scene, (Op){OP_SWIGLU, .swiglu = {gate, up}});
}

static void sigmoid_gate(Scene *scene, Tensor target, Tensor gate) {
    scene_add(scene, (Op){OP_SIGMOID_GATE, .sigmoid_gate = {target, gate}});
}

static Tensor frequencies(Scene *scene, int pairs, float base) {
    Tensor vector = scene_vector(scene, pairs);
    for (int i = 0; i < pairs; i++) {
        ((float *)vector.data)[i] = powf(base, -(float)i / (float)pairs);
    }
    return vector;
}

static void rope(Scene *scene, const Case *shape, Tensor target, Tensor positions, Tensor rates) {
    RopeOp op = {target, positions, rates, shape->head_size, shape->pairing, 1.125F};
    scene_add(scene, (Op){OP_ROPE, .rope = op});
}

void build_gather(Scene *scene, const Case *shape) {
    gather(scene, "out", scene_weight(scene, shape->type, shape->outputs, shape->columns),
           shape->rows);
}

void build_gather_activation(Scene *scene, const Case *shape) {
    Tensor table = scene_input(scene, "table", shape->values, shape->outputs, shape->columns);
    gather(scene, "out", table, shape->rows);
}

void build_rms_norm(Scene *scene, const Case *shape) {
    norm(scene, "out", input(scene, shape, "x", shape->columns), shape->head_size);
}

void build_matmul(Scene *scene, const Case *shape) {
    linear(scene, shape, "out", input(scene, shape, "x", shape->columns), shape->outputs);
    if (shape->values == VALUES_POISONED) {
        /* With every bit set, an element or a block's scale is NaN. */
        const Tensor *weight = &scene->ops[0].matmul.weight;
        memset(tensor_row(weight, 1), 0xff, type_traits(weight->type)->block_bytes);
    }
}

void build_add(Scene *scene, const Case *shape) {
    Tensor target = plain_input(scene, shape, "target", shape->columns);
    add(scene, target, input(scene, shape, "x", shape->columns));
}

void build_swiglu(Scene *scene, const Case *shape) {
    Tensor gate = input(scene, shape, "gate", shape->columns);
    swiglu(scene, gate, input(scene, shape, "up", shape->columns));
}

void build_sigmoid_gate(Scene *scene, const Case *shape) {
    Tensor target = input(scene, shape, "target", shape->columns);
    Tensor gate = input(scene, shape, "gate", 1);
    if (shape->values == VALUES_POISONED && shape->rows > 2) {
        *(float *)tensor_row(&gate, 2) = 1; /* the sigmoid of infinity is finite */
    }
    sigmoid_gate(scene, target, gate);
}

void build_rope(Scene *scene, const Case *shape) {
    Tensor target = input(scene, shape, "target", shape->heads * shape->head_size);
    Tensor positions = scene_indices(scene, "positions", shape->rows, 1 << 20);
    rope(scene, shape, target, positions, frequencies(scene, shape->pairs, 1e6F));
}

enum {
    MAX_SEQUENCES = 64,
    SPARE_PAGES = 2,
};

/* The positions [first, first + count) of one sequence. */
typedef struct Run {
    int page_start, first, count;
} Run;

static KvAddresses addresses_of(Scene *scene, const Run *runs, int count, Tensor pages,
                                int context) {
    int rows = 0;
    for (int i = 0; i < count; i++) {
        rows += runs[i].count;
    }
    KvAddresses at = {.pages = pages, .context = context};
    at.positions = scene_output(scene, "positions", TYPE_I32, rows, 1);
    at.page_starts = scene_output(scene, "page starts", TYPE_I32, rows, 1);
    int row = 0;
    for (const Run *run = runs; run < runs + count; run++) {
        for (int i = 0; i < run->count; i++, row++) {
            ((int32_t *)at.positions.data)[row] = run->first + i;
            ((int32_t *)at.page_starts.data)[row] = run->page_start;
        }
    }
    return at;
}

static void kv_write(Scene *scene, const AttentionOp *op, KvAddresses at, Tensor keys,
                     Tensor values) {
    scene_add(scene, (Op){OP_KV_WRITE, .kv_write = {op->cache, at, keys, values}});
}

/* Gives each 32 columns a size of their own, up to `most`: Q8_0 scales that are ordinary, zero,
 * below FP16's range and subnormal in it, and values above that range. */
static void make_uneven(const Tensor *tensor, float most) {
    static const float sizes[] = {1, 0, 1e-9F, 1e-4F, 3e5F};
    for (int64_t r = 0; r < tensor->rows; r++) {
        float *row = tensor_row(tensor, r);
        for (int64_t i = 0; i < tensor->columns; i++) {
            row[i] *= MIN(sizes[i / BLOCK_SIZE % COUNT_OF(sizes)], most);
        }
    }
}

static void write_inputs(Scene *scene, const AttentionOp *op, KvAddresses at, Values kind,
                         bool uneven) {
    int rows = (int)at.positions.rows;
    int width = op->cache.heads * op->cache.head_size;
    Tensor keys = scene_input(scene, "keys", VALUES_PLAIN, rows, width);
    Tensor values = scene_input(scene, "values", VALUES_PLAIN, rows, width);
    if (uneven) {
        make_uneven(&keys, 2);
        make_uneven(&values, INFINITY);
    }
    if (kind == VALUES_POISONED) {
        /* In different heads of the first token, which its whole sequence sees. */
        ((float *)keys.data)[1] = NAN;
        ((float *)values.data)[width - 1] = INFINITY;
    }
    kv_write(scene, op, at, keys, values);
}

/* Gives the sequences scattered pages and writes their histories. The op lacks only its tensors. */
static AttentionOp prepare_attention(Scene *scene, const Case *shape) {
    int count = MAX(shape->sequences, 1);
    Run histories[MAX_SEQUENCES];
    Run batch[MAX_SEQUENCES];
    int entries = 0;
    int context = 0;
    for (int i = 0; i < count; i++) {
        int history = shape->history * (count - i) / count;
        int rows = shape->rows * (i + 1) / count - shape->rows * i / count;
        histories[i] = (Run){entries, 0, history};
        batch[i] = (Run){entries, MAX(history - shape->rewind, 0), rows};
        entries += (int)divide_up(history + rows, KV_PAGE_TOKENS);
        context = MAX(context, history + rows + shape->spare_context);
    }
    Tensor pages = scene_output(scene, "pages", TYPE_I32, entries + SPARE_PAGES, 1);
    scene_shuffle(scene, pages.data, (int)pages.rows);

    AttentionOp op = {.window = shape->window};
    op.scale = (shape->sharpness > 0 ? shape->sharpness : 1) / sqrtf((float)shape->head_size);
    ElementType type = shape->quantized_cache ? TYPE_Q8_0 : TYPE_F16;
    op.cache = scene_cache(scene, type, (int)pages.rows, shape->kv_heads, shape->head_size);
    op.at = addresses_of(scene, batch, count, pages, context);
    if (shape->history > 0) {
        KvAddresses at = addresses_of(scene, histories, count, pages, context);
        write_inputs(scene, &op, at, shape->values, shape->uneven);
    }
    return op;
}

static Tensor attend(Scene *scene, AttentionOp op, Tensor queries) {
    op.queries = queries;
    op.out = output(scene, "attended", queries.rows, queries.columns);
    scene_add(scene, (Op){OP_ATTENTION, .attention = op});
    return op.out;
}

void build_attention(Scene *scene, const Case *shape) {
    AttentionOp op = prepare_attention(scene, shape);
    write_inputs(scene, &op, op.at, VALUES_PLAIN, shape->uneven);
    attend(scene, op, input(scene, shape, "queries", shape->heads * shape->head_size));
}

static RouteOp route(Scene *scene, const Case *shape, Tensor logits) {
    RouteOp op = {.logits = logits, .normalize = shape->normalize};
    op.choices = scene_output(scene, "choices", TYPE_I32, shape->rows, shape->used);
    op.weights = output(scene, "weights", shape->rows, shape->used);
    scene_add(scene, (Op){OP_ROUTE, .route = op});
    return op;
}

/* Logits come in sixteenths, so that they tie exactly or differ clearly, and far from zero. */
void build_route(Scene *scene, const Case *shape) {
    Tensor logits = input(scene, shape, "logits", shape->experts);
    for (int r = 0; r < shape->rows; r++) {
        float *row = tensor_row(&logits, r);
        for (int e = 0; e < shape->experts; e++) {
            float value = rintf(row[e] * 32) / 16 + 200 * (float)(r % 3 - 1);
            row[e] = shape->values == VALUES_POISONED && r == 3 ? NAN : value;
        }
    }
    route(scene, shape, logits);
}

static ExpertsOp experts(Scene *scene, const Case *shape, Tensor x, Tensor choices,
                         Tensor weights) {
    int count = shape->experts;
    ExpertsOp op = {
        .x = x, .choices = choices, .weights = weights, .accumulate = shape->accumulate};
    op.out = shape->accumulate ? plain_input(scene, shape, "routed", shape->columns)
                               : output(scene, "routed", x.rows, x.columns);
    op.gate = scene_experts(scene, shape->type, count, shape->outputs, shape->columns);
    op.up = scene_experts(scene, shape->up_type, count, shape->outputs, shape->columns);
    op.down = scene_experts(scene, shape->down_type, count, shape->columns, shape->outputs);
    op.expert_count = count;
    scene_add(scene, (Op){OP_EXPERTS, .experts = op});
    return op;
}

/* Leaves one hidden value in each 256 that is not zero, so that it, too, survives 8 bits. */
static void thin_out(Scene *scene, const ExpertMatrices *up, int count) {
    Tensor matrix = up->shape;
    for (int e = 0; e < count; e++) {
        matrix.data = (void *)up->addresses[e];
        uint32_t kept = random_below(&scene->random, MIN(matrix.rows, SUPER_BLOCK_SIZE));
        for (int64_t n = 0; n < matrix.rows; n++) {
            if (n % SUPER_BLOCK_SIZE != kept) {
                memset(tensor_row(&matrix, n), 0, matrix.row_stride);
            }
        }
    }
}

/* Only the gate's address says that an expert is absent, so every other one keeps the other two. */
static void leave_out(Scene *scene, const ExpertsOp *op, int count) {
    int32_t order[MAX_EXPERTS];
    scene_shuffle(scene, order, op->expert_count);
    for (int i = 0; i < count; i++) {
        ((const void **)op->gate.addresses)[order[i]] = NULL;
        if (i % 2) {
            ((const void **)op->up.addresses)[order[i]] = NULL;
            ((const void **)op->down.addresses)[order[i]] = NULL;
        }
    }
}

void build_experts(Scene *scene, const Case *shape) {
    Tensor x = input(scene, shape, "x", shape->columns);
    Tensor choices = scene_output(scene, "choices", TYPE_I32, shape->rows, shape->used);
    int32_t order[MAX_EXPERTS];
    for (int r = 0; r < shape->rows; r++) {
        if (r == 0 || !shape->crowded) {
            scene_shuffle(scene, order, shape->experts);
        }
        memcpy(tensor_row(&choices, r), order, shape->used * sizeof *order);
    }
    ExpertsOp op =
        experts(scene, shape, x, choices, plain_input(scene, shape, "weights", shape->used));
    if (shape->values == VALUES_EXACT) {
        thin_out(scene, &op.up, shape->experts);
    }
    leave_out(scene, &op, shape->absent);
}

/* With a bias it is Qwen2's; without, Qwen3's, which norms each head. */
void build_attention_block(Scene *scene, const Case *shape) {
    AttentionOp op = prepare_attention(scene, shape);
    Tensor embedding = scene_weight(scene, shape->type, 50, shape->columns);
    Tensor state = gather(scene, "state", embedding, shape->rows);
    Tensor x = norm(scene, "normed", state, shape->columns);
    Tensor queries = linear(scene, shape, "queries", x, shape->heads * shape->head_size);
    Tensor keys = linear(scene, shape, "keys", x, shape->kv_heads * shape->head_size);
    Tensor values = linear(scene, shape, "values", x, shape->kv_heads * shape->head_size);
    if (!shape->bias) {
        queries = norm(scene, "normed queries", queries, shape->head_size);
        keys = norm(scene, "normed keys", keys, shape->head_size);
    }
    Tensor rates = frequencies(scene, shape->pairs, 1e4F);
    rope(scene, shape, queries, op.at.positions, rates);
    rope(scene, shape, keys, op.at.positions, rates);
    kv_write(scene, &op, op.at, keys, values);
    add(scene, state,
        linear(scene, shape, "projected", attend(scene, op, queries), shape->columns));
    norm(scene, "next", state, shape->columns);
}

static Tensor feed_forward(Scene *scene, const Case *shape, Tensor x) {
    Tensor gate = linear(scene, shape, "gate", x, shape->outputs);
    swiglu(scene, gate, linear(scene, shape, "up", x, shape->outputs));
    return linear(scene, shape, "down", gate, shape->columns);
}

void build_dense_block(Scene *scene, const Case *shape) {
    Tensor state = input(scene, shape, "state", shape->columns);
    add(scene, state, feed_forward(scene, shape, norm(scene, "normed", state, shape->columns)));
    Tensor last = gather(scene, "last", state, 1);
    linear(scene, shape, "logits", norm(scene, "last normed", last, shape->columns), 37);
}

void build_expert_block(Scene *scene, const Case *shape) {
    const Case router = {.type = TYPE_F32, .precise = true};
    Tensor state = input(scene, shape, "state", shape->columns);
    Tensor x = norm(scene, "normed", state, shape->columns);
    RouteOp routing = route(scene, shape, linear(scene, &router, "logits", x, shape->experts));
    Tensor routed = experts(scene, shape, x, routing.choices, routing.weights).out;
    Tensor shared = feed_forward(scene, shape, x);
    sigmoid_gate(scene, shared, linear(scene, &router, "shared gate", x, 1));
    add(scene, state, shared);
    add(scene, state, routed);
}

void build_product_lookalikes(Scene *scene, const Case *shape) {
    int width = shape->columns;
    Tensor wide = input(scene, shape, "wide", 2 * width);
    Tensor other = input(scene, shape, "other", width);
    Tensor x = norm(scene, "x", other, width);
    /* An input changes between two products of it, in place and then as an output. */
    Tensor before = linear(scene, shape, "before", x, 24);
    add(scene, x, other);
    Tensor after = linear(scene, shape, "after", x, 24);
    norm_into(scene, x, columns_of(wide, width, width), width);
    linear(scene, shape, "rewritten", x, 24);
    /* A gate that is not the last product, and a product added to its own input. */
    swiglu(scene, after, before);
    add(scene, x, linear(scene, shape, "fed back", x, width));
    /* Two inputs at one address, and a sum whose target is the product. */
    Tensor whole = linear(scene, shape, "whole", wide, 24);
    add(scene, linear(scene, shape, "half", columns_of(wide, 0, width), 24), whole);
    /* Gate and up from different inputs, in swapped roles, and as the halves of one product. */
    Tensor first = linear(scene, shape, "first", other, 24);
    swiglu(scene, linear(scene, shape, "second", x, 24), first);
    Tensor both = linear(scene, shape, "both", other, 48);
    swiglu(scene, columns_of(both, 0, 24), columns_of(both, 24, 24));
    /* A product of a product, and a norm of something other than the sum before it. */
    linear(scene, shape, "chained", linear(scene, shape, "link", other, width), 24);
    add(scene, x, other);
    norm(scene, "unrelated", other, width);
}

void build_attention_lookalikes(Scene *scene, const Case *shape) {
    AttentionOp op = prepare_attention(scene, shape);
    int query_width = shape->heads * shape->head_size;
    int kv_width = shape->kv_heads * shape->head_size;
    Tensor all = input(scene, shape, "queries, keys and values", query_width + 2 * kv_width);
    Tensor queries = columns_of(all, 0, query_width);
    Tensor keys = columns_of(all, query_width, kv_width);
    Tensor values = columns_of(all, query_width + kv_width, kv_width);
    Tensor elsewhere = scene_indices(scene, "other positions", shape->rows, 1000);
    Tensor rates = frequencies(scene, shape->pairs, 1e4F);
    /* Turns that share nothing, one tensor turned twice, and values in the place of keys. */
    norm(scene, "normed, not turned", queries, shape->head_size);
    rope(scene, shape, queries, op.at.positions, rates);
    rope(scene, shape, keys, elsewhere, frequencies(scene, shape->pairs / 2, 100));
    rope(scene, shape, keys, op.at.positions, rates);
    rope(scene, shape, values, elsewhere, rates);
    kv_write(scene, &op, op.at, keys, values);
    attend(scene, op, queries);
}
