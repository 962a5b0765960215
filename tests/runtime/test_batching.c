/* Requests that run side by side, wait, are held back, and share prefixes. */
#include <sched.h>
#include <string.h>

#include "base/arithmetic.h"
#include "models/formats/model_file.h"
#include "tests/runtime/answers.h"

/* In logits, whose spread is about 1. Keys and values are F16, and GPUs round batches to F16. */
#define CPU_TOLERANCE 0.003
#define GPU_TOLERANCE 0.02

#define ON_TWO_GPUS                                                                                \
    "\"default_device\": \"cuda:0\", \"placement\": [{\"layers\": 1, \"device\": \"cpu\"},"        \
    "{\"layers\": \"2-\", \"device\": \"cuda:1\"}]"

static tandem_engine *engine;
static Asked asked[8];

static void close_engine(void) {
    tandem_engine_close(engine);
}

TestSuite(batching, .fini = close_engine, .timeout = 240);

static void await_all(size_t count) {
    for (size_t i = 0; i < count; i++) {
        await_answer(engine, &asked[i]);
    }
    cr_assert_eq(counter(engine, "kv", "pages_in_use"), 0);
    cr_assert_eq(counter(engine, NULL, "allocations_after_load"), 0);
}

/* Prompts of `shortest` tokens and up. */
static void ask_together(size_t count, size_t shortest, size_t step, int max_tokens) {
    stop_the_clock(engine);
    for (size_t i = 0; i < count; i++) {
        add_prompt(&asked[i], i, shortest + i * step);
        ask(engine, &asked[i], max_tokens);
    }
    start_the_clock();
}

Test(batching, eight_requests_share_their_passes_and_answer_as_they_do_alone) {
    engine = open_small("{\"context\": 2048, \"parallel\": 8}");
    ask_together(8, 1, 11, 40);
    await_all(8);
    cr_assert_eq(counter(engine, NULL, "passes"), 40);
    expect_as_alone(asked, 8, CPU_TOLERANCE);
}

Test(batching, so_do_they_on_gpus) {
    emulate_gpus("256MiB,256MiB");
    engine = open_small("{\"context\": 512, " ON_TWO_GPUS "}");
    ask_together(8, 1, 1, 3);
    await_all(8);
    expect_as_alone(asked, 8, GPU_TOLERANCE);
}

Test(batching, no_more_than_parallel_run_and_they_start_in_order) {
    engine = open_small("{\"context\": 512, \"parallel\": 2}");
    ask_together(4, 5, 0, 6);
    await_all(4);
    cr_assert(asked[1].first_token_at < asked[0].done_at);
    cr_assert(asked[1].done_at < asked[2].first_token_at);
    cr_assert_gt(asked[2].done.queue_seconds, asked[0].done.queue_seconds);
}

Test(batching, s9_requests_that_fit_only_singly_wait_for_each_other) {
    engine = open_small("{\"context\": 256}");
    ask_together(4, 150, 1, 10);
    await_all(4);
    for (int i = 1; i < 4; i++) {
        cr_assert(asked[i - 1].token_events_at[asked[i - 1].count - 1] < asked[i].first_token_at);
    }
    cr_assert_eq(counter(engine, "requests", "preemptions"), 0);
    expect_as_alone(asked, 4, CPU_TOLERANCE);
}

Test(batching, requests_are_admitted_by_their_pages_and_the_newest_gives_way) {
    engine = open_small("{\"context\": 256}");
    ask_together(3, 20, 1, -1);
    await_all(3);
    cr_assert(asked[2].first_token_at < asked[0].token_events_at[21]);
    cr_assert(asked[0].done_at < asked[1].done_at && asked[1].done_at < asked[2].done_at);
    cr_assert_geq(counter(engine, "requests", "preemptions"), 2);
    cr_assert_eq(asked[2].count, 257);
    expect_as_alone(asked, 3, CPU_TOLERANCE);
}

Test(batching, s11_a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt) {
    engine = open_small("{\"context\": 2048, \"kv_tokens\": 4096}");
    stop_the_clock(engine);
    add_prompt(&asked[0], 0, 3);
    add_prompt(&asked[1], 1, 1900);
    add_prompt(&asked[2], 2, 60);
    for (int i = 0; i < 3; i++) {
        ask(engine, &asked[i], i == 0 ? 30 : 2);
    }
    start_the_clock();
    await_all(3);
    /* One pass of 512 rows, and then at most 128 of the prompts' a pass. */
    cr_assert(asked[0].token_events_at[3 + 11] < asked[1].first_token_at);
    cr_assert(asked[2].done_at < asked[1].first_token_at);
    expect_as_alone(asked, 3, CPU_TOLERANCE);
}

/* Chat A, chat B, and A with another turn. Returns how many of its tokens were reused. */
static int return_to_a_chat(size_t first, size_t second, double tolerance) {
    add_prompt(&asked[0], 0, first);
    ask(engine, &asked[0], 3);
    await_all(1);
    add_prompt(&asked[1], 1, second);
    ask(engine, &asked[1], 1);
    await_all(2);
    add_prompt(&asked[0], 2, 2);
    ask(engine, &asked[0], 3);
    await_all(2);
    expect_as_alone(asked, 2, tolerance);
    return asked[0].done.cached_tokens;
}

Test(batching, s10_a_long_chat_is_reused_after_a_short_one) {
    engine = open_small("{\"context\": 512}");
    cr_assert_eq(return_to_a_chat(300, 50, CPU_TOLERANCE), 302);
}

Test(batching, s10_pages_evicted_from_gpus_come_back_from_the_host) {
    emulate_gpus("256MiB,256MiB");
    engine = open_small("{\"context\": 64, " ON_TWO_GPUS "}");
    cr_assert_eq(return_to_a_chat(33, 34, GPU_TOLERANCE), 35);
    cr_assert_eq(counter(engine, "kv", "pages_restored"), 2);
}

Test(batching, s10_so_do_the_cpus_if_it_is_given_a_store) {
    engine = open_small("{\"context\": 128, \"prompt_cache\": {\"memory\": \"4MiB\"}}");
    cr_assert_eq(return_to_a_chat(100, 120, CPU_TOLERANCE), 102);
    cr_assert_eq(counter(engine, "kv", "pages_restored"), 4);
}

Test(batching, a_prompt_that_branches_within_a_page_leaves_the_other_branch_whole) {
    engine = open_small("{\"context\": 512}");
    for (size_t i = 0; i < 3; i++) {
        add_prompt(&asked[i], 9, 50);
        add_prompt(&asked[i], i % 2, 40);
        ask(engine, &asked[i], 3);
        await_all(i + 1);
    }
    cr_assert(asked[1].done.cached_tokens == 50 && asked[2].done.cached_tokens == 89);
    expect_as_alone(asked, 3, CPU_TOLERANCE);
}

Test(batching, without_a_store_an_evicted_prefix_is_read_again) {
    engine = open_small("{\"context\": 128, \"prompt_cache\": {\"memory\": 0}}");
    cr_assert_eq(return_to_a_chat(100, 70, CPU_TOLERANCE), 32);
}

Test(batching, requests_that_arrive_with_one_prefix_read_it_once) {
    engine = open_small("{\"context\": 640}");
    stop_the_clock(engine);
    for (size_t i = 0; i < 4; i++) {
        add_prompt(&asked[i], 9, 10 * 32);
        add_prompt(&asked[i], i, 5);
        ask(engine, &asked[i], 8);
    }
    start_the_clock();
    await_all(4);
    cr_assert_eq(counter(engine, NULL, "tokens"), 10 * 32 + 4 * (5 + 7));
    cr_assert(asked[3].first_token_at < asked[0].done_at); /* four such would not fit unshared */
    expect_as_alone(asked, 4, CPU_TOLERANCE);
}

Test(batching, s1_a_cancelled_prompt_resumes_where_it_stopped) {
    engine = open_small("{\"context\": 2048}");
    stop_the_clock(engine);
    add_prompt(&asked[0], 0, 1500);
    ask(engine, &asked[0], 2);
    add_prompt(&asked[1], 1, 1);
    ask(engine, &asked[1], 1);
    start_the_clock();
    await_answer(engine, &asked[1]);
    tandem_cancel(engine, asked[0].id);
    await_answer(engine, &asked[0]);
    asked[0].count = asked[0].prompt_count;
    add_prompt(&asked[0], 0, 0);
    ask(engine, &asked[0], 2);
    await_all(2);
    cr_assert_geq(asked[0].done.cached_tokens, 511);
    expect_as_alone(asked, 1, CPU_TOLERANCE);
}

Test(batching, a_paused_request_leaves_its_place_to_others_and_later_goes_on) {
    engine = open_small("{\"context\": 256, \"parallel\": 1}");
    add_prompt(&asked[0], 0, 40);
    stop_the_clock(engine);
    ask(engine, &asked[0], 20);
    tandem_pause(engine, asked[0].id, true);
    start_the_clock();
    add_prompt(&asked[1], 1, 200);
    ask(engine, &asked[1], 5);
    await_answer(engine, &asked[1]);
    cr_assert(counter(engine, "requests", "paused") == 1 && asked[0].first_token_at == 0);
    tandem_pause(engine, asked[0].id, false);
    await_all(2);
    expect_as_alone(asked, 2, CPU_TOLERANCE);
}

static void note_end(const tandem_event *event) {
    if (event->kind == TANDEM_EVENT_DONE) {
        *(_Atomic int *)event->user = event->answer_tokens;
    }
}

Test(batching, events_left_unread_hold_back_only_their_own_request) {
    engine = open_small("{\"context\": 512, \"parallel\": 1}");
    add_prompt(&asked[0], 0, 4);
    ask(engine, &asked[0], 400);
    _Atomic int answered = 0;
    tandem_request other = greedy_request(engine, &asked[0], 3);
    other.user = &answered;
    other.on_event = note_end;
    cr_assert_eq(tandem_submit(engine, &other, NULL, NULL), TANDEM_OK);
    while (answered == 0) {
        sched_yield();
    }
    cr_assert_eq(counter(engine, "requests", "answer_tokens"), 256 + 3);
    await_all(1);
    expect_as_alone(asked, 1, CPU_TOLERANCE);
}

Test(batching, a_prompt_gets_its_rows_beside_any_number_of_streams) {
    engine = open_small("{\"context\": 1024, \"kv_tokens\": 16384, \"parallel\": 131}");
    _Atomic int answered = 0;
    add_prompt(&asked[0], 0, 1);
    add_prompt(&asked[1], 1, 381 + 128);
    stop_the_clock(engine);
    for (int i = 0; i < 130; i++) {
        tandem_request stream = greedy_request(engine, &asked[0], 2);
        stream.user = &answered;
        stream.on_event = note_end;
        cr_assert_eq(tandem_submit(engine, &stream, NULL, NULL), TANDEM_OK);
    }
    ask(engine, &asked[1], 1);
    start_the_clock();
    await_answer(engine, &asked[1]);
    cr_assert_eq(counter(engine, NULL, "passes"), 2);
}

Test(batching, requests_give_way_to_a_sequence_and_then_go_on) {
    static const tandem_token tokens[256];
    engine = open_small("{\"context\": 512}");
    ask_together(3, 100, 1, 100);
    while (asked[2].first_token_at == 0) {
        take_event(engine);
    }
    tandem_sequence *sequence = NULL;
    tandem_error error;
    ASSERT_OK(tandem_sequence_new(engine, &sequence, &error));
    ASSERT_OK(tandem_sequence_feed(sequence, tokens, COUNT_OF(tokens), NULL, 0, &error));
    tandem_sequence_free(sequence);
    await_all(3);
    expect_as_alone(asked, 3, CPU_TOLERANCE);
}

Test(batching, paused_requests_do_not_fill_the_queue) {
    engine = open_small("{\"context\": 64, \"parallel\": 1}");
    add_prompt(&asked[0], 0, 4);
    stop_the_clock(engine);
    for (int i = 0; i < 1 + 256; i++) {
        ask(engine, &asked[0], 1);
        tandem_pause(engine, asked[0].id, true);
    }
    start_the_clock();
    while (counter(engine, "requests", "paused") < 1 + 256) {
        sched_yield();
    }
    add_prompt(&asked[1], 1, 4);
    ask(engine, &asked[1], 1);
    await_answer(engine, &asked[1]);
    cr_assert_eq(asked[1].done.answer_tokens, 1);
}

Test(batching, the_queue_is_bounded_and_the_counters_do_not_wait) {
    engine = open_small("{\"context\": 64, \"parallel\": 2}");
    add_prompt(&asked[0], 0, 4);
    tandem_request request = greedy_request(engine, &asked[0], 1);
    stop_the_clock(engine);
    int accepted = 0;
    tandem_error error;
    while (tandem_submit(engine, &request, NULL, &error) == TANDEM_OK) {
        accepted++;
    }
    cr_assert(accepted == 2 + 256 && error.status == TANDEM_ERROR_BUSY);
    cr_assert_eq(counter(engine, "requests", "waiting"), accepted);
    start_the_clock();
}

/* Writes the small model with NaN for the embedding of token 0. */
static void write_damaged_model(const char *path) {
    ModelFile *file = NULL;
    Text bytes = {0};
    cr_assert_eq(model_file_open(SMALL_MODEL, OPEN_EVERYTHING, &file, NULL), TANDEM_OK);
    cr_assert_eq(file_read(SMALL_MODEL, SIZE_MAX, &bytes, NULL), TANDEM_OK);
    const FileTensor *table = model_file_tensor(file, "token_embd.weight");
    size_t row = table->bytes / (size_t)table->shape[0];
    memset(memmem(bytes.data, bytes.length, table->data, row), 0xff, row);
    FILE *stream = fopen(path, "wb");
    cr_assert(stream && fwrite(bytes.data, bytes.length, 1, stream) == 1 && fclose(stream) == 0);
    text_free(&bytes);
    model_file_close(file);
}

Test(batching, p12_logits_that_are_not_finite_fail_only_their_own_request) {
    const char *path = BUILD_DIR "/tests/damaged-embedding.gguf";
    write_damaged_model(path);
    tandem_config *config = small_model_config("{\"context\": 256, \"default_device\": \"cpu\"}");
    tandem_error error;
    ASSERT_OK(tandem_config_set(config, "model", path, &error));
    ASSERT_OK(tandem_engine_open(config, NULL, &engine, &error));
    tandem_config_free(config);
    remove(path);
    stop_the_clock(engine);
    for (size_t i = 0; i < 3; i++) {
        add_prompt(&asked[i], i, 6);
        asked[i].tokens[3] = i == 2 ? 0 : 1;
        ask(engine, &asked[i], 4);
    }
    start_the_clock();
    await_all(3);
    cr_assert(asked[2].done.status == TANDEM_ERROR_NUMERIC && asked[2].done.answer_tokens == 0);
    expect_as_alone(asked, 2, CPU_TOLERANCE);
}

Test(batching, an_idle_engine_copies_its_experts) {
    engine = open_small("{\"context\": 64}");
    while (counter(engine, NULL, "weight_bytes_to_copy") != 0) {
        sched_yield();
    }
    ask_together(1, 5, 0, 3);
    await_all(1);
    expect_as_alone(asked, 1, CPU_TOLERANCE);
}

Test(batching, bad_biases_and_logprobs_are_refused) {
    engine = open_small("{\"context\": 64}");
    add_prompt(&asked[0], 0, 4);
    const tandem_bias biases[] = {{-1, 0}, {1 << 20, 0}, {1, NAN}};
    for (size_t i = 0; i < 5; i++) {
        tandem_request request = greedy_request(engine, &asked[0], 1);
        request.biases = &biases[i % 3];
        request.bias_count = i < 3;
        request.top_logprobs = i == 3 ? TANDEM_MAX_TOP_LOGPROBS + 1 : 1;
        request.logprobs = i != 4;
        cr_assert_eq(tandem_submit(engine, &request, NULL, NULL), TANDEM_ERROR_ARGUMENT);
    }
}
