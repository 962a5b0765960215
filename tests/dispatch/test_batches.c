/* Batches of several sequences, through the dispatcher. */

#include "tests/dispatch/rig.h"

static const tandem_token tokens[] = {9, 41, 7, 100, 23, 5, 88, 61, 12, 30, 77};

static void check_two_sequences(void) {
    const int32_t pages[] = {2, 0, 1};
    int columns = 0;
    float *first =
        run(&(Batch){&(BatchSequence){tokens, 7, 0, pages}, 1, (int32_t[]){6}, 1}, &columns);
    float *second = run(
        &(Batch){&(BatchSequence){tokens + 7, 4, 0, pages + 1}, 1, (int32_t[]){2}, 1}, &columns);
    cr_assert_gt(relative_error(first, second, rig.vocabulary), 0.1);

    /* The first goes on from its fifth token, beside the whole of the second in a fresh page. */
    BatchSequence both[] = {{tokens + 7, 4, 0, pages + 2}, {tokens + 4, 3, 4, pages}};
    float *together = run(&(Batch){both, 2, (int32_t[]){6, 2}, 2}, &columns);
    cr_assert_lt(relative_error(together, first, rig.vocabulary), 3e-3);
    cr_assert_lt(relative_error(together + rig.vocabulary, second, rig.vocabulary), 3e-3);
    free(first);
    free(second);
    free(together);
}

TestSuite(batches, .fini = close_rig);

Test(batches, sequences_in_one_pass_do_not_see_each_other) {
    open_rig("{\"context\": 96, \"default_device\": \"cpu\"}");
    check_two_sequences();
}

Test(batches, nor_do_they_on_a_split) {
    emulate_gpus("256MiB,256MiB");
    setenv("TANDEM_EMU_POLLS", "1", 1);
    open_rig("{\"context\": 96, \"default_device\": \"cuda:0\", \"cpu_moe\": true,"
             " \"placement\": [{\"layers\": 1, \"device\": \"cuda:1\"}]}");
    /* The later rounds find some of their experts in the caches. */
    for (int round = 0; round < 3; round++) {
        check_two_sequences();
    }
    cr_assert_gt(dispatcher_stats(rig.dispatcher).offload.hits, 0);
}

Test(batches, nor_do_they_with_any_expert_cache_and_the_most_delayed_ordering) {
    static const char *const sizes[] = {"0", "\"2MiB\"", "\"16MiB\"", "\"auto\""};
    emulate_gpus("128MiB");
    setenv("TANDEM_EMU_POLLS", "never", 1);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        char json[128];
        snprintf(json, sizeof json,
                 "{\"context\": 96, \"default_device\": \"cuda:0\", \"cpu_moe\": true, "
                 "\"expert_cache\": %s}",
                 sizes[i]);
        close_rig();
        open_rig(json);
        check_two_sequences();
    }
}

Test(batches, hidden_states_are_what_the_output_matrix_reads) {
    open_rig("{\"context\": 96, \"default_device\": \"cpu\"}");
    Batch batch = {&(BatchSequence){tokens, 5, 0, (int32_t[]){0}}, 1, (int32_t[]){3}, 1};
    int width = 0;
    float *logits = run(&batch, &width);
    batch.hidden_states = true;
    float *hidden = run(&batch, &width);
    const FileTensor *output = model_file_tensor(rig.blueprint.file, "output.weight");
    cr_assert(output && output->shape[1] == width);
    float row[4096];
    float expected[64] = {0};
    for (size_t token = 0; token < 64; token++) {
        type_traits(output->type)
            ->decode(output->data + token * type_bytes(output->type, width), row, width);
        for (int i = 0; i < width; i++) {
            expected[token] += row[i] * hidden[i];
        }
    }
    cr_assert_lt(relative_error(logits, expected, 64), 1e-5);
    free(logits);
    free(hidden);
}

Test(batches, every_index_is_checked_before_a_device_follows_it) {
    open_rig("{\"context\": 96, \"default_device\": \"cpu\"}");
    const int32_t pages[] = {0, 1, 2, 3};
    const Batch wrong[] = {
        {&(BatchSequence){(tandem_token[]){-1}, 1, 0, pages}, 1},
        {&(BatchSequence){tokens, 1, 0, pages + 3}, 1},
        {&(BatchSequence){tokens, 2, 95, pages}, 1},
        {&(BatchSequence){tokens, 0, 0, pages}, 1},
        {&(BatchSequence){tokens, 2, 0, pages}, 1, (int32_t[]){2}, 1},
        {&(BatchSequence){tokens, 2, 0, pages}, 1, .generating_rows = 3},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        cr_assert_neq(dispatcher_submit(rig.dispatcher, &wrong[i], NULL), TANDEM_OK, "%zu", i);
    }
    cr_assert_eq(dispatcher_stats(rig.dispatcher).passes, 0);
}

enum {
    ANSWERS = 34,
    PROMPT_ROWS = 40,
};

/* Each of the `answers` feeds tokens[1] at position 0, so they all choose the same experts. A
 * prompt of tokens[2] comes before them, and chooses others. */
static void run_busy_pass(int prompt_rows, int answers, int generating_rows) {
    tandem_token prompt[PROMPT_ROWS];
    int32_t pages[2 + ANSWERS];
    BatchSequence sequences[1 + ANSWERS] = {{prompt, prompt_rows, 0, pages + ANSWERS}};
    for (int i = 0; i < PROMPT_ROWS; i++) {
        prompt[i] = tokens[2];
    }
    for (int i = 0; i < 2 + ANSWERS; i++) {
        pages[i] = i;
    }
    for (int i = 0; i < answers; i++) {
        sequences[1 + i] = (BatchSequence){tokens + 1, 1, 0, pages + i};
    }
    Batch batch = {sequences + (prompt_rows == 0), answers + (prompt_rows > 0),
                   .generating_rows = generating_rows};
    run_to_end(&batch);
}

static uint64_t misses_of(const tandem_token *token) {
    uint64_t before = dispatcher_stats(rig.dispatcher).offload.misses;
    run_to_end(&(Batch){&(BatchSequence){token, 1, 0, (int32_t[]){0}}, 1});
    return dispatcher_stats(rig.dispatcher).offload.misses - before;
}

/* The cache has room for the two experts that one token chooses in one layer. */
static void fill_cache_with_first_token(void) {
    close_rig();
    open_rig(
        "{\"context\": 512, \"kv_tokens\": 2048, \"parallel\": 64, \"default_device\": \"cpu\","
        " \"cpu_moe\": true, \"expert_cache\": \"800KiB\","
        " \"placement\": [{\"layers\": 0, \"part\": \"ffn\", \"device\": \"cuda:0\"}]}");
    for (int i = 0; i < 4; i++) {
        misses_of(tokens);
    }
    cr_assert_eq(misses_of(tokens), 0);
}

Test(batches, an_expert_cache_follows_the_generating_rows_and_not_the_prompts) {
    emulate_gpus("128MiB");
    setenv("TANDEM_EMU_POLLS", "1", 1);
    const struct {
        int prompt_rows, answers, generating_rows;
        const tandem_token *cached;
    } cases[] = {
        {0, ANSWERS, 0, tokens},
        {0, ANSWERS, ANSWERS, tokens + 1},
        {PROMPT_ROWS, 8, 8, tokens + 1},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fill_cache_with_first_token();
        for (int pass = 0; pass < 4; pass++) {
            run_busy_pass(cases[i].prompt_rows, cases[i].answers, cases[i].generating_rows);
        }
        cr_expect_eq(misses_of(cases[i].cached), 0, "case %zu", i);
        const tandem_token *other = cases[i].cached == tokens ? tokens + 1 : tokens;
        cr_expect_gt(misses_of(other), 0, "case %zu", i);
    }
}
