#include "tests/runtime/answers.h"

#include <cjson/cJSON.h>
#include <semaphore.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/random.h"

tandem_engine *open_small(const char *json) {
    tandem_config *config = small_model_config(json);
    tandem_engine *engine = NULL;
    tandem_error error;
    if (!strstr(json, "default_device")) {
        ASSERT_OK(tandem_config_set(config, "default_device", "cpu", &error));
    }
    ASSERT_OK(tandem_engine_open(config, NULL, &engine, &error));
    tandem_config_free(config);
    return engine;
}

void add_prompt(Asked *asked, uint64_t seed, size_t count) {
    Random random = {seed};
    for (size_t i = 0; i < count; i++) {
        asked->tokens[asked->count++] = 10 + (tandem_token)random_below(&random, 400);
    }
    asked->prompt_count = asked->count;
    asked->first_token_at = asked->done_at = 0;
}

tandem_request greedy_request(tandem_engine *engine, Asked *asked, int max_tokens) {
    tandem_request request;
    tandem_request_init(engine, &request, sizeof request);
    request.tokens = asked->tokens;
    request.token_count = asked->count;
    request.temperature = 0;
    request.max_tokens = max_tokens;
    request.logprobs = request.ignore_end = true;
    request.user = asked;
    return request;
}

void ask(tandem_engine *engine, Asked *asked, int max_tokens) {
    tandem_request request = greedy_request(engine, asked, max_tokens);
    tandem_error error;
    ASSERT_OK(tandem_submit(engine, &request, &asked->id, &error));
}

static sem_t stopped, started;

static void stand_still(const tandem_event *event) {
    (void)event;
    sem_post(&stopped);
    sem_wait(&started);
}

void stop_the_clock(tandem_engine *engine) {
    static Asked nothing = {.count = 1};
    sem_init(&stopped, 0, 0);
    sem_init(&started, 0, 0);
    tandem_request request = greedy_request(engine, &nothing, 0);
    request.on_event = stand_still;
    cr_assert_eq(tandem_submit(engine, &request, NULL, NULL), TANDEM_OK);
    sem_wait(&stopped);
}

void start_the_clock(void) {
    sem_post(&started);
}

void take_event(tandem_engine *engine) {
    static int events;
    tandem_event *event = tandem_next_event(engine, -1);
    Asked *asked = event->user;
    events++;
    cr_assert(asked->done_at == 0 && event->request == asked->id);
    if (event->kind == TANDEM_EVENT_DONE) {
        asked->done = *event;
        asked->done_at = events;
    } else if (event->logprob_count > 0) {
        asked->first_token_at = asked->first_token_at ? asked->first_token_at : events;
        asked->token_events_at[asked->count] = events;
        asked->logprobs[asked->count] = event->logprobs[0].logprob;
        asked->tokens[asked->count++] = event->logprobs[0].token;
    }
    tandem_free(event);
}

void await_answer(tandem_engine *engine, const Asked *asked) {
    while (asked->done_at == 0) {
        take_event(engine);
    }
}

int counter(tandem_engine *engine, const char *group, const char *name) {
    char *json = NULL;
    cr_assert_eq(tandem_engine_stats(engine, &json, NULL), TANDEM_OK);
    cJSON *root = cJSON_Parse(json);
    const cJSON *number =
        cJSON_GetObjectItem(group ? cJSON_GetObjectItem(root, group) : root, name);
    int value = cJSON_IsNumber(number) ? number->valueint : -1;
    cJSON_Delete(root);
    tandem_free(json);
    return value;
}

static void expect_row(const Asked *asked, size_t i, const float *logits, int size,
                       double tolerance) {
    double largest = -INFINITY;
    double total = 0;
    for (int token = 0; token < size; token++) {
        largest = MAX(largest, logits[token]);
        total += exp((double)logits[token]);
    }
    double chosen = logits[asked->tokens[i]];
    cr_assert_leq(largest - chosen, tolerance, "token %zu was not the likeliest", i);
    cr_assert_float_eq(asked->logprobs[i], chosen - log(total), tolerance, "token %zu: %f, not %f",
                       i, asked->logprobs[i], chosen - log(total));
}

void expect_as_alone(const Asked *asked, size_t count, double tolerance) {
    tandem_engine *engine = open_small("{\"context\": 2048}");
    int size = tandem_engine_info(engine)->vocabulary_size;
    float *logits = calloc((size_t)size, sizeof *logits);
    tandem_sequence *sequence = NULL;
    tandem_error error;
    ASSERT_OK(tandem_sequence_new(engine, &sequence, &error));
    for (; count > 0; count--, asked++) {
        cr_assert_eq(asked->done.finish, TANDEM_FINISH_LENGTH);
        cr_assert_eq(asked->count, asked->prompt_count + (size_t)asked->done.answer_tokens);
        size_t fed = tandem_sequence_rewind(sequence, 0);
        for (size_t i = asked->prompt_count; i < asked->count; fed = i++) {
            ASSERT_OK(
                tandem_sequence_feed(sequence, asked->tokens + fed, i - fed, logits, 1, &error));
            expect_row(asked, i, logits, size, tolerance);
        }
    }
    tandem_sequence_free(sequence);
    tandem_engine_close(engine);
    free(logits);
}
