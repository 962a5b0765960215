/* Each call checks its shapes, carves its result, and records a backend op or two. */
#include "dispatch/ops.h"

#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "dispatch/recorder.h"

bool pass_require_divides(Pass *pass, const char *what, int64_t step, int64_t total) {
    return pass_require(pass, step > 0 && total % step == 0,
                        "%s, %" PRId64 ", does not divide %" PRId64, what, step, total);
}

Tensor part_tensor(Pass *pass, Activation activation) {
    bool inside = pass_require(pass, pass->slot != NO_SLOT, "an op is outside any part");
    return inside ? pass_tensor(pass, activation, pass->device) : (Tensor){0};
}

Tensor part_tensor_like(Pass *pass, Activation activation, const Tensor *like, int64_t columns) {
    Tensor tensor = part_tensor(pass, activation);
    pass_require_same(pass, "an operand's row count", tensor.rows, like->rows);
    pass_require_same(pass, "an operand's width", tensor.columns, columns);
    return tensor;
}

Tensor part_weight(Pass *pass, const Weight *weight) {
    void *data = pass->slot != NO_SLOT ? pass_use_weight(pass, weight, pass->slot).data : NULL;
    return tensor_packed(data, weight->type, weight->rows, weight->columns);
}

Tensor part_vector(Pass *pass, const Weight *weight, int64_t columns) {
    if (!weight) {
        return (Tensor){0};
    }
    pass_require(pass, weight->type == TYPE_F32 && weight->rows == 1,
                 "a vector is not one F32 row");
    pass_require_same(pass, "a vector's width", weight->columns, columns);
    return part_weight(pass, weight);
}

Activation part_new_rows(Pass *pass, int64_t rows, int64_t columns) {
    return pass_new_value(pass, pass->device, rows, columns);
}

void part_add_op(Pass *pass, int64_t rows, Op op) {
    if (rows > 0) {
        pass_add_op(pass, pass->device, &op);
    }
}

/* ---- Choosing rows and columns ---- */

static Activation gather(Pass *pass, Tensor table, Tensor indices) {
    Activation out = part_new_rows(pass, indices.rows, table.columns);
    Tensor rows = pass_tensor(pass, out, pass->device);
    part_add_op(pass, indices.rows, (Op){OP_GATHER, .gather = {rows, table, indices}});
    return out;
}

Activation op_embed(Pass *pass, const Weight *table) {
    const Graph *graph = pass->setup->graph;
    pass_require(pass, pass->slot == graph_slot(graph, 0, PART_EMBEDDING),
                 "the embedding is outside its part");
    pass_require_same(pass, "the embedding's row count", table->rows, graph->vocabulary_size);
    return gather(pass, part_weight(pass, table), pass->inputs[pass->device].tokens);
}

Activation op_carried_rows(Pass *pass) {
    int device = pass->device;
    pass->device = CPU;
    Activation rows = gather(pass, pass_tensor(pass, pass->carry, CPU), pass->inputs[CPU].sources);
    pass->device = device;
    return rows;
}

bool pass_has_outputs(const Pass *pass) {
    return pass->recording->shape.outputs > 0;
}

Activation op_keep_output_rows(Pass *pass, Activation x) {
    const Graph *graph = pass->setup->graph;
    pass_require(pass, pass->slot == NO_SLOT, "output rows are chosen inside a part");
    if (pass->recording->shape.keeps_hidden) {
        return x;
    }
    pass->device = pass_value(pass, x).device;
    if (!pass->inputs[pass->device].tokens.rows) {
        int last = graph_slot(graph, pass_last_layer(pass), PART_ATTENTION);
        pass->device = pass_device_of(pass, last);
    }
    if (x.generation == pass->stream_generation) {
        x = pass_bring(pass, x, pass->device);
    } else {
        x = pass_bring_earlier(pass, x, pass->device);
        pass_catch_up(pass, pass->device);
    }
    return gather(pass, pass_tensor(pass, x, pass->device), pass->inputs[pass->device].output_rows);
}

Activation op_share(Pass *pass, Activation x, int layer, Part part) {
    const Graph *graph = pass->setup->graph;
    if (!pass_require(pass, pass->slot == NO_SLOT, "an activation is shared inside a part") ||
        !pass_require(pass, layer >= 0 && layer < graph->layer_count, "no layer %d", layer)) {
        return x;
    }
    if (pass->shared_generation != x.generation) {
        pass->shared_generation = x.generation;
        memset(pass->shared, 0, sizeof pass->shared);
    }
    int device = pass_device_of(pass, graph_slot(graph, layer, part));
    if (pass->shared[device].generation == 0) {
        pass->shared[device] = pass_bring_earlier(pass, x, device);
    }
    return pass->shared[device];
}

Activation op_columns(Pass *pass, Activation x, int first, int count) {
    Value view = pass_value(pass, x);
    pass_require(pass, first >= 0 && count > 0 && first + count <= view.columns,
                 "no %d columns from %d in rows of %" PRId64, count, first, view.columns);
    view.offset += (size_t)first * sizeof(float);
    view.columns = count;
    return pass_new_view(pass, view);
}

Activation op_head_columns(Pass *pass, Activation x, int head_size, int first, int count) {
    Value view = pass_value(pass, x);
    if (pass_require_divides(pass, "the head size", head_size, view.columns) &&
        pass_require(pass, view.stride == view.columns, "heads have gaps between their rows")) {
        view.rows *= view.columns / head_size;
        view.columns = view.stride = head_size;
    }
    return op_columns(pass, pass_new_view(pass, view), first, count);
}

static void scale_into(Pass *pass, Activation target, Activation x, float factor, float cap) {
    Tensor out = part_tensor(pass, target);
    Tensor in = part_tensor_like(pass, x, &out, out.columns);
    part_add_op(pass, out.rows, (Op){OP_SCALE, .scale = {out, in, factor, cap}});
}

void op_copy(Pass *pass, Activation target, Activation x) {
    scale_into(pass, target, x, 1, 0);
}

Activation op_join(Pass *pass, Activation left, Activation right) {
    Tensor first = part_tensor(pass, left);
    int64_t rest = part_tensor(pass, right).columns;
    Activation out = part_new_rows(pass, first.rows, first.columns + rest);
    op_copy(pass, op_columns(pass, out, 0, (int)first.columns), left);
    op_copy(pass, op_columns(pass, out, (int)first.columns, (int)rest), right);
    return out;
}

Activation op_narrow_heads(Pass *pass, Activation x, int head_size, int first, int count) {
    Tensor whole = part_tensor(pass, x);
    Activation kept = op_head_columns(pass, x, head_size, first, count);
    Activation out = part_new_rows(pass, whole.rows, whole.columns / MAX(head_size, 1) * count);
    op_copy(pass, op_head_columns(pass, out, count, 0, count), kept);
    return out;
}

/* ---- Arithmetic ---- */

Activation op_rms_norm(Pass *pass, Activation x, const Weight *weight, float epsilon) {
    Tensor in = part_tensor(pass, x);
    pass_require_divides(pass, "a norm's width", weight->columns, in.columns);
    Activation out = part_new_rows(pass, in.rows, in.columns);
    RmsNormOp op = {part_tensor(pass, out), in, part_vector(pass, weight, weight->columns),
                    epsilon};
    part_add_op(pass, in.rows, (Op){OP_RMS_NORM, .rms_norm = op});
    return out;
}

Activation part_multiply(Pass *pass, Tensor x, const Weight *weight, const Weight *bias,
                         bool precise) {
    pass_require_same(pass, "the width of a matrix's input", x.columns, weight->columns);
    Activation out = part_new_rows(pass, x.rows, weight->rows);
    MatmulOp op = {part_tensor(pass, out), x, part_weight(pass, weight), .precise = precise};
    op.bias = part_vector(pass, bias, weight->rows);
    part_add_op(pass, x.rows, (Op){OP_MATMUL, .matmul = op});
    return out;
}

Activation op_linear(Pass *pass, Activation x, const Weight *weight, const Weight *bias) {
    return part_multiply(pass, part_tensor(pass, x), weight, bias, false);
}

Activation op_head_linear(Pass *pass, Activation x, const Weight *weight, int heads, int room) {
    Tensor in = part_tensor(pass, x);
    pass_require_divides(pass, "the number of heads", heads, in.columns);
    pass_require_divides(pass, "the number of heads", heads, weight->rows);
    pass_require(pass, weight->columns * heads <= in.columns, "heads are narrower than a matrix");
    Activation out = part_new_rows(pass, in.rows, weight->rows + (int64_t)heads * room);
    HeadMatmulOp op = {part_tensor(pass, out), in, part_weight(pass, weight), heads};
    part_add_op(pass, in.rows, (Op){OP_HEAD_MATMUL, .head_matmul = op});
    return out;
}

void op_add(Pass *pass, Activation target, Activation x) {
    Tensor sum = part_tensor(pass, target);
    AddOp op = {sum, part_tensor_like(pass, x, &sum, sum.columns)};
    part_add_op(pass, sum.rows, (Op){OP_ADD, .add = op});
}

void op_scale(Pass *pass, Activation target, float factor) {
    scale_into(pass, target, target, factor, 0);
}

Activation op_gate(Pass *pass, Activation gate, Activation up, Gating gating) {
    Tensor out = part_tensor(pass, gate);
    SwigluOp op = {out, part_tensor_like(pass, up, &out, out.columns), gating};
    part_add_op(pass, out.rows, (Op){OP_SWIGLU, .swiglu = op});
    return gate;
}

void op_sigmoid_gate(Pass *pass, Activation target, Activation gate) {
    Tensor out = part_tensor(pass, target);
    int64_t columns = part_tensor(pass, gate).columns == 1 ? 1 : out.columns;
    SigmoidGateOp op = {out, part_tensor_like(pass, gate, &out, columns)};
    part_add_op(pass, out.rows, (Op){OP_SIGMOID_GATE, .sigmoid_gate = op});
}

void op_rope(Pass *pass, Activation target, const Rope *rope) {
    Tensor heads = part_tensor(pass, target);
    Tensor positions = pass->inputs[pass->device].kv.positions;
    int64_t pairs = rope->frequencies->columns;
    pass_require_divides(pass, "the head size", rope->head_size, heads.columns);
    pass_require_same(pass, "the number of rows to rotate", heads.rows, positions.rows);
    pass_require(pass, pairs > 0, "no frequencies");
    pass_require(pass, rope->first + 2 * pairs <= rope->head_size, "too many frequencies");
    RopeOp op = {heads,           positions,     part_vector(pass, rope->frequencies, pairs),
                 rope->head_size, rope->pairing, rope->magnitude,
                 rope->first};
    part_add_op(pass, heads.rows, (Op){OP_ROPE, .rope = op});
}

/* Values and ids share a carve, so that one move brings both. */
static void add_candidates(Pass *pass, Activation logits, int first) {
    TopKOp op = {.x = part_tensor(pass, logits)};
    Activation both = part_new_rows(pass, 2 * op.x.rows, pass->setup->limits.candidates);
    op.values = part_tensor(pass, both);
    op.values.rows = op.x.rows;
    if (pass->status == TANDEM_OK) {
        op.ids = tensor_packed(tensor_row(&op.values, op.x.rows), TYPE_I32, op.x.rows,
                               op.values.columns);
        part_add_op(pass, op.x.rows, (Op){OP_TOP_K, .top_k = op});
        pass_add_candidates(pass, both, logits, first);
    }
}

void op_logits(Pass *pass, Activation x, const Weight *weight, float cap) {
    const BatchShape *shape = &pass->recording->shape;
    if (shape->keeps_hidden || shape->kind == PASS_DRAFT) {
        pass_carry(pass, x);
    }
    if (shape->keeps_hidden) {
        x = gather(pass, part_tensor(pass, x), pass->inputs[pass->device].output_rows);
    }
    Tensor rows = part_tensor(pass, x);
    pass_require_same(pass, "the number of output rows", rows.rows, shape->outputs);
    pass_require_same(pass, "the output's row count", weight->rows,
                      pass->setup->graph->vocabulary_size);
    for (int first = 0; first < shape->outputs && pass->status == TANDEM_OK;
         first += RESULT_SLICE_ROWS) {
        PassMark mark = pass_mark(pass);
        Tensor slice = rows;
        slice.data = tensor_row(&rows, first);
        slice.rows = MIN(RESULT_SLICE_ROWS, shape->outputs - first);
        if (shape->hidden_states) {
            pass_add_result(pass, x, first, slice.rows, first);
        } else {
            Activation logits = part_multiply(pass, slice, weight, NULL, false);
            if (cap > 0) {
                scale_into(pass, logits, logits, 1, cap);
            }
            if (shape->candidates) {
                add_candidates(pass, logits, first);
            } else {
                pass_add_result(pass, logits, 0, slice.rows, first);
            }
        }
        pass_release(pass, &mark);
    }
}
