/* one_engine CONFIG: threads share an engine, and make every kind of call that tandem.h allows at
 * once. Answers that are left to finish must equal the one given alone. */
#include <pthread.h>
#include <semaphore.h>

#include "tests/embedding/host.h"

enum {
    THREADS = 4,
    ROUNDS = 6,
    TOKENS = 6,
};

static const char question[] = "1 2 3 4 5 6 7 8 9 0 1 2 3 4 5 6 7 8 9 0"; /* more than a page */
static tandem_engine *engine;
static Answer alone;

typedef struct Listener {
    char text[256];
    tandem_finish finish;
    tandem_error error;
    sem_t done;
} Listener;

static void on_event(const tandem_event *event) {
    Listener *listener = event->user;
    if (event->kind == TANDEM_EVENT_DONE) {
        listener->finish = event->finish;
        snprintf(listener->error.message, sizeof listener->error.message, "%s", event->text);
        sem_post(&listener->done);
    } else {
        strncat(listener->text, event->text, sizeof listener->text - 1 - strlen(listener->text));
    }
}

static void make_other_calls(bool feeds) {
    tandem_error error;
    char *stats = NULL;
    tandem_token *tokens = NULL;
    size_t count = 0;
    CHECK_OK(tandem_engine_stats(engine, &stats, &error));
    CHECK_OK(tandem_tokenize(engine, "ab cd", 5, 0, &tokens, &count, &error));
    if (feeds) {
        tandem_sequence *sequence = NULL;
        CHECK_OK(tandem_sequence_new(engine, &sequence, &error));
        CHECK_OK(tandem_sequence_feed(sequence, tokens, count, NULL, 0, &error));
        CHECK(tandem_sequence_rewind(sequence, 1) == 1);
        tandem_sequence_free(sequence);
    }
    tandem_free(stats);
    tandem_free(tokens);
}

static void converse(bool pauses, bool cancels) {
    Listener listener = {0};
    sem_init(&listener.done, 0, 0);
    tandem_request request;
    tandem_request_init(engine, &request, sizeof request);
    request.messages = &(tandem_message){"user", question};
    request.message_count = 1;
    request.temperature = 0;
    request.max_tokens = TOKENS;
    request.user = &listener;
    request.on_event = on_event;
    tandem_request_id id = 0;
    tandem_error error;
    CHECK_OK(tandem_submit(engine, &request, &id, &error));
    tandem_pause(engine, id, pauses);
    make_other_calls(pauses);
    if (cancels) {
        tandem_cancel(engine, id);
    } else {
        tandem_pause(engine, id, false);
    }
    sem_wait(&listener.done);
    if (listener.finish == TANDEM_FINISH_ERROR) {
        give_up(__FILE__, __LINE__, listener.error.message);
    }
    bool cut_short = listener.finish == TANDEM_FINISH_CANCELLED;
    CHECK(cancels || !cut_short);
    CHECK(strncmp(listener.text, alone.text, cut_short ? strlen(listener.text) : SIZE_MAX) == 0);
    sem_destroy(&listener.done);
}

/* Queues a request, and takes any thread's events until one of them is a final one. */
static void read_the_queue(void) {
    tandem_request request;
    tandem_request_init(engine, &request, sizeof request);
    request.text = question;
    request.max_tokens = TOKENS;
    request.logprobs = true;
    tandem_error error;
    CHECK_OK(tandem_submit(engine, &request, NULL, &error));
    for (bool done = false; !done;) {
        tandem_event *event = tandem_next_event(engine, -1);
        done = event->kind == TANDEM_EVENT_DONE;
        CHECK(event->status == TANDEM_OK);
        tandem_free(event);
    }
}

static void *work(void *number) {
    for (int round = *(int *)number; round < *(int *)number + ROUNDS; round++) {
        converse(round % 2 == 0, round % 3 == 0);
        read_the_queue();
    }
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    engine = open_engine(argv[1]);
    tandem_error error;
    CHECK_OK(ask(engine, question, TOKENS, &alone, &error));
    CHECK(alone.tokens == TOKENS);
    pthread_t threads[THREADS];
    int numbers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i;
        CHECK(pthread_create(&threads[i], NULL, work, &numbers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    tandem_engine_close(engine);
    return 0;
}
