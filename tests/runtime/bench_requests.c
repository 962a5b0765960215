/* requests-bench MODEL [STREAMS]  times requests through tandem.h, on random tokens: one stream
 * against several, and the first turn of a long chat against its next. */
#include <stdio.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/random.h"
#include "tandem.h"

enum {
    STREAM_PROMPT = 16,
    STREAM_ANSWER = 64,
    CHAT_TOKENS = 4000,
    TURN_TOKENS = 32,
    MAX_STREAMS = 64,
};

static tandem_engine *engine;
static tandem_error error;
static Random source = {1};
static tandem_token tokens[CHAT_TOKENS + TURN_TOKENS];

static void require(tandem_status status, const char *message) {
    if (status != TANDEM_OK) {
        fprintf(stderr, "requests-bench: %s\n", message);
        exit(1);
    }
}

static void draw_tokens(size_t count) {
    for (size_t i = 0; i < count; i++) {
        tokens[i] =
            (tandem_token)random_below(&source, tandem_engine_info(engine)->vocabulary_size);
    }
}

static void submit(size_t count, int answer) {
    tandem_request request;
    tandem_request_init(engine, &request, sizeof request);
    request.tokens = tokens;
    request.token_count = count;
    request.max_tokens = answer;
    request.temperature = 0;
    request.ignore_end = true;
    require(tandem_submit(engine, &request, NULL, &error), error.message);
}

/* Returns the seconds from the first of their first tokens to the last of their last. */
static double await_answers(int count) {
    double first = 0;
    for (int done = 0; done < count;) {
        tandem_event *event = tandem_next_event(engine, -1);
        if (event->kind == TANDEM_EVENT_DONE) {
            require(event->status, event->text);
            double began = clock_seconds() - event->answer_seconds;
            first = done++ == 0 ? began : MIN(first, began);
        }
        tandem_free(event);
    }
    return clock_seconds() - first;
}

static double tokens_per_second(int streams) {
    for (int i = 0; i < streams; i++) {
        draw_tokens(STREAM_PROMPT);
        submit(STREAM_PROMPT, 1 + STREAM_ANSWER);
    }
    return streams * STREAM_ANSWER / await_answers(streams);
}

static double seconds_to_first_token(size_t count) {
    double start = clock_seconds();
    submit(count, 1);
    await_answers(1);
    return clock_seconds() - start;
}

int main(int argc, char **argv) {
    const char *parallel = argc > 2 ? argv[2] : "8";
    long streams = strtol(parallel, NULL, 10);
    if (argc < 2 || argc > 3 || streams < 1 || streams > MAX_STREAMS) {
        fprintf(stderr, "usage: requests-bench MODEL [STREAMS, up to %d]\n", MAX_STREAMS);
        return 2;
    }
    tandem_config *config = NULL;
    require(tandem_config_from_json("{\"context\": 8192}", &config, &error), error.message);
    require(tandem_config_set(config, "model", argv[1], &error), error.message);
    require(tandem_config_set(config, "parallel", parallel, &error), error.message);
    require(tandem_engine_open(config, NULL, &engine, &error), error.message);
    tandem_config_free(config);

    tokens_per_second((int)streams); /* touches the scratch memory */
    double one = tokens_per_second(1);
    double several = tokens_per_second((int)streams);
    printf("1 stream: %.1f tokens/s; %ld streams: %.1f tokens/s, %.2f times as many\n", one,
           streams, several, several / one);
    draw_tokens(COUNT_OF(tokens));
    double cold = seconds_to_first_token(CHAT_TOKENS);
    double next = seconds_to_first_token(CHAT_TOKENS + TURN_TOKENS);
    printf("first token after %d tokens: %.2f s; after %d more: %.3f s, %.1f%% as long\n",
           CHAT_TOKENS, cold, TURN_TOKENS, next, 100 * next / cold);
    tandem_engine_close(engine);
    return 0;
}
