/* Matvecs that also do the row program after them: the launches that this saves, and that whichever
 * blocks finish last, the bits are those of the ops run one by one. */
#include <stdlib.h>

#include "base/arithmetic.h"
#include "tests/backends/conformance/parts.h"
#include "tests/backends/cuda/rig.h"

static Device *card;

static void start_card(void) {
    rig_discover("256MiB");
    card = rig_start(0);
}

TestSuite(cuda_endings, .init = start_card, .fini = rig_close);

static Tensor product(Scene *scene, Tensor x, int outputs) {
    Tensor out = output(scene, "product", x.rows, outputs);
    Tensor weight = scene_weight(scene, TYPE_Q8_0, outputs, (int)x.columns);
    scene_add(scene, (Op){OP_MATMUL, .matmul = {out, x, weight}});
    return out;
}

/* The second product takes `spare_in` columns fewer than the first gives. */
static void build_two_products(Scene *scene, const Case *shape) {
    Tensor hidden = product(scene, input(scene, shape, "x", shape->columns), shape->outputs);
    product(scene, columns_of(hidden, shape->first, shape->outputs - shape->spare_in), 8);
}

static void add_products_of_heads(Scene *scene, const Case *shape, Tensor x) {
    int heads = shape->heads;
    Tensor out = output(scene, "heads", shape->rows, heads * shape->outputs);
    Tensor weight = scene_weight(scene, TYPE_Q8_0, heads * shape->outputs, shape->head_size);
    scene_add(scene, (Op){OP_HEAD_MATMUL,
                          .head_matmul = {.out = out, .x = x, .weight = weight, .heads = heads}});
    product(scene, out, 8);
}

/* The matrices of a product's heads leave out the last `spare_in` columns of each. */
static void build_products_of_heads(Scene *scene, const Case *shape) {
    Tensor x = input(scene, shape, "x", shape->columns);
    add_products_of_heads(scene, shape,
                          product(scene, x, shape->heads * (shape->head_size + shape->spare_in)));
}

static void build_wide_heads(Scene *scene, const Case *shape) {
    add_products_of_heads(scene, shape, input(scene, shape, "x", shape->heads * shape->head_size));
}

static Tensor norm(Scene *scene, const Case *shape, Tensor x) {
    Tensor normed = shape->in_place ? x : output(scene, "normed", x.rows, x.columns);
    Tensor weight = scene_vector(scene, shape->head_size ? shape->head_size : (int)x.columns);
    scene_add(scene, (Op){OP_RMS_NORM, .rms_norm = {normed, x, weight, 1e-5F}});
    return normed;
}

static Tensor first_product(Scene *scene, const Case *shape) {
    return product(scene, input(scene, shape, "x", shape->columns), shape->outputs);
}

static void scale(Scene *scene, Tensor out, Tensor x) {
    scene_add(scene, (Op){OP_SCALE, .scale = {out, x, 0.3F}});
}

static void build_normed_product(Scene *scene, const Case *shape) {
    product(scene, norm(scene, shape, first_product(scene, shape)), 8);
}

static void build_scale_before_norm(Scene *scene, const Case *shape) {
    Tensor x = first_product(scene, shape);
    scale(scene, x, x);
    product(scene, norm(scene, shape, x), 8);
}

/* With `accumulate`, the scaling overwrites what the norm reads. */
static void build_scale_after_norm(Scene *scene, const Case *shape) {
    Tensor x = first_product(scene, shape);
    Tensor normed = norm(scene, shape, x);
    scale(scene, shape->accumulate ? x : normed, normed);
    product(scene, normed, 8);
}

/* The second scaling reads what the first wrote, shifted by `first` columns either way. */
static void build_shifted_scales(Scene *scene, const Case *shape) {
    int margin = abs(shape->first);
    Tensor wide = input(scene, shape, "wide", shape->outputs + 2 * margin);
    scale(scene, columns_of(wide, margin, shape->outputs), first_product(scene, shape));
    scale(scene, output(scene, "shifted", shape->rows, shape->outputs),
          columns_of(wide, margin + shape->first, shape->outputs));
}

static Tensor row_per_head(Tensor tensor, int heads) {
    tensor.rows *= heads;
    tensor.columns /= heads;
    tensor.row_stride /= heads;
    return tensor;
}

/* As DeepSeek's queries: the end of each head is copied from a product, and then turned. */
static void build_turned_heads(Scene *scene, const Case *shape) {
    int turned = 2 * shape->pairs;
    Tensor source = product(scene, input(scene, shape, "x", shape->columns), shape->heads * turned);
    RopeOp op = {.target = input(scene, shape, "heads", shape->heads * shape->head_size),
                 .positions = scene_indices(scene, "positions", shape->rows, 100),
                 .frequencies = scene_vector(scene, shape->pairs),
                 .head_size = shape->head_size,
                 .first = shape->head_size - turned,
                 .pairing = ROPE_HALVES,
                 .magnitude = 1};
    scale(scene, columns_of(row_per_head(op.target, shape->heads), op.first, turned),
          row_per_head(source, shape->heads));
    scene_add(scene, (Op){OP_ROPE, .rope = op});
}

static void build_routing(Scene *scene, const Case *shape) {
    add_route(scene, shape,
              product(scene, input(scene, shape, "x", shape->columns), shape->experts));
}

typedef struct Example {
    Case shape;
    int launches; /* the first of which quantizes the input */
} Example;

static void assert_examples(const Example *examples, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Scene scene = {.random = {i}};
        examples[i].shape.build(&scene, &examples[i].shape);
        int launches = (int)rig_assert_same_one_by_one(card, &scene).together;
        cr_assert_eq(launches, examples[i].launches, "example %zu takes %d", i, launches);
        scene_free(&scene);
    }
}

static void assert_in_every_block_size(const Example *examples, size_t count) {
    for (const int *size = tunable_traits(TUNABLE_MATVEC_THREADS)->values; *size; size++) {
        card->tuning.sizes[TUNABLE_MATVEC_THREADS] = *size;
        assert_examples(examples, count);
    }
}

Test(cuda_endings, a_product_quantizes_its_output_for_the_next) {
    static const Example examples[] = {
        {{build_two_products, 1, 64, 32}, 3},
        {{build_two_products, 8, 1056, 352}, 3},
        {{build_two_products, 3, 64, 416, .spare_in = 96}, 3},
        {{build_two_products, 3, 64, 160, .first = 32, .spare_in = 32}, 4},
        {{build_two_products, 2, 64, 168, .spare_in = 8}, 4},
        {{build_products_of_heads, 5, 64, 160, .heads = 3, .head_size = 96, .spare_in = 32}, 4},
        {{build_products_of_heads, 2, 64, 48, .heads = 4, .head_size = 32, .spare_in = 8}, 6},
    };
    card->tuning.sizes[TUNABLE_TAIL_ELEMENTS] = 1; /* or tails would do what stretches cannot */
    assert_in_every_block_size(examples, COUNT_OF(examples));
}

Test(cuda_endings, the_tickets_lie_beyond_the_largest_quantized_input) {
    assert_examples(&(Example){{build_wide_heads, 8, 0, 64, .heads = 8, .head_size = 1024}, 3}, 1);
}

Test(cuda_endings, small_steps_are_a_tail_even_with_more_sums_than_threads) {
    static const Example examples[] = {
        {{build_normed_product, 1, 32, 2560, .in_place = true}, 3},
        {{build_normed_product, 3, 32, 2400, .head_size = 1200}, 3},
        {{build_normed_product, 8, 32, 160, .head_size = 32}, 3},
        {{build_two_products, 2, 64, 168, .spare_in = 8}, 3},
        {{build_normed_product, 1, 32, 2592, .in_place = true}, 4},
    };
    assert_in_every_block_size(examples, COUNT_OF(examples));
    card->tuning.sizes[TUNABLE_TAIL_ELEMENTS] = 4096;
    assert_examples(&(Example){examples[4].shape, 3}, 1);
}

Test(cuda_endings, a_long_tail_is_cut_in_up_to_four_parts) {
    static const Example examples[] = {
        {{build_normed_product, 1, 32, 544}, 3},
        {{build_normed_product, 8, 32, 2592}, 3},
        {{build_scale_after_norm, 3, 32, 2592}, 3},
        {{build_shifted_scales, 2, 32, 2601}, 2},
    };
    assert_in_every_block_size(examples, COUNT_OF(examples));
    assert_examples(&(Example){{build_normed_product, 1, 32, 4 * 2560}, 3}, 1);
    assert_examples(&(Example){{build_normed_product, 1, 32, 4 * 2560 + 32}, 4}, 1);
    card->tuning.sizes[TUNABLE_TAIL_ELEMENTS] = 1024;
    assert_examples(&(Example){{build_normed_product, 2, 32, 4 * 1024}, 3}, 1);
    assert_examples(&(Example){{build_normed_product, 2, 32, 4 * 1024 + 32}, 4}, 1);
}

Test(cuda_endings, a_rope_is_cut_only_between_heads) {
    static const Example examples[] = {
        {{build_turned_heads, 1, 32, .heads = 41, .head_size = 72, .pairs = 32}, 2},
        {{build_turned_heads, 8, 32, .heads = 41, .head_size = 72, .pairs = 32}, 2},
        {{build_turned_heads, 3, 32, .heads = 13, .head_size = 96, .pairs = 48}, 2},
        {{build_turned_heads, 3, 32, .heads = 27, .head_size = 96, .pairs = 48}, 3},
    };
    assert_examples(examples, COUNT_OF(examples));
}

/* Each is whole in a tail while it is short enough, and then keeps its launch. */
Test(cuda_endings, a_tail_is_not_cut_if_one_part_would_read_what_another_writes) {
    static const Example examples[] = {
        {{build_normed_product, 2, 32, .in_place = true}, 3},
        {{build_scale_before_norm, 2, 32}, 3},
        {{build_scale_after_norm, 2, 32, .accumulate = true}, 3},
        {{build_shifted_scales, 2, 32, .first = 100}, 2},
        {{build_shifted_scales, 2, 32, .first = -100}, 2},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        Example example = examples[i];
        example.shape.outputs = 1056;
        assert_examples(&example, 1);
        example.shape.outputs = 2592;
        example.launches++;
        assert_examples(&example, 1);
    }
}

Test(cuda_endings, a_router_s_product_routes_all_its_tokens_however_few_its_blocks) {
    static const Example examples[] = {
        {{build_routing, 1, 32, .experts = 12, .used = 2}, 2},
        {{build_routing, 8, 32, .experts = 12, .used = 2}, 2},
        {{build_routing, 7, 32, .experts = 512, .used = 8, .groups = {256, 9, 2}}, 2},
    };
    assert_examples(examples, COUNT_OF(examples));
}

Test(cuda_endings, experts_with_several_stretches_conform_whatever_their_gate_and_up) {
    static const ElementType types[][2] = {
        {TYPE_Q8_0, TYPE_Q8_0}, {TYPE_Q4_0, TYPE_Q8_0}, {TYPE_F16, TYPE_Q8_0}};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        for (int rows = 1; rows <= 8; rows += 7) {
            rig_assert_conforms(card,
                                (Case){build_expert_block, rows, 64, 288, types[i][0], .experts = 5,
                                       .used = 3, .up_type = types[i][1], .down_type = TYPE_Q8_0});
        }
    }
}
