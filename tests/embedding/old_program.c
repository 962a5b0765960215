/* old_program CONFIG PROMPT: prints a greedy answer twice, as a program would whose tandem.h had
 * shorter structs. Its declarations are frozen: never update them from the header. The first time
 * its structs are followed by guard bytes, and the second by a page that cannot even be read. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Options {
    size_t size;
    void *user;
    void (*log)(void *user, int level, const char *message);
    bool (*progress)(void *user, uint64_t bytes_done, uint64_t bytes_total);
} Options;

typedef struct Event {
    int kind;
    uint64_t request;
    void *user;
    const char *text;
    size_t length;
    int finish, status;
    int32_t prompt_tokens, cached_tokens, answer_tokens;
} Event;

typedef struct Request {
    size_t size;
    const void *messages;
    size_t message_count;
    const char *text;
    const int32_t *tokens;
    size_t token_count;
    int32_t max_tokens;
    const char *const *stops;
    size_t stop_count;
    float temperature;
    int32_t top_k;
    float top_p, min_p, repeat_penalty;
    int32_t repeat_window;
    float presence_penalty, frequency_penalty;
    uint64_t seed;
    void *user;
    void (*on_event)(const Event *event);
} Request;

typedef struct Error {
    int status;
    char message[2044];
} Error;

int tandem_config_from_json(const char *json, void **config, Error *error);
void tandem_config_free(void *config);
int tandem_engine_open(const void *config, const Options *options, void **engine, Error *error);
void tandem_engine_close(void *engine);
void tandem_request_init(const void *engine, Request *request, size_t size);
int tandem_submit(void *engine, const Request *request, uint64_t *id, Error *error);
Event *tandem_next_event(void *engine, int timeout_ms);
void tandem_free(void *result);

enum {
    GUARD = 0xa5,
    EVENT_DONE = 1,
};

static void require(bool holds, const char *message) {
    if (!holds) {
        fprintf(stderr, "%s\n", message);
        exit(1);
    }
}

/* `size` bytes, then `guards` bytes, then a closed page. */
static void *guarded(size_t size, size_t guards) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0, "mmap");
    memset(pages, GUARD, page);
    return pages + page - guards - size;
}

static void require_untouched(const void *after, size_t guards) {
    for (size_t i = 0; i < guards; i++) {
        require(((const unsigned char *)after)[i] == GUARD, "a guard byte was overwritten");
    }
}

static bool note_progress(void *user, uint64_t bytes_done, uint64_t bytes_total) {
    *(bool *)user = bytes_done == bytes_total;
    return true;
}

static void answer(const void *config, const char *prompt, size_t guards) {
    Error error;
    bool loaded = false;
    void *engine = NULL;
    Options *options = guarded(sizeof *options, guards);
    *options = (Options){sizeof *options, &loaded, NULL, note_progress};
    require(tandem_engine_open(config, options, &engine, &error) == 0, error.message);
    require(loaded, "no progress was reported");

    Request *request = guarded(sizeof *request, guards);
    tandem_request_init(engine, request, sizeof *request);
    request->text = prompt;
    request->temperature = 0;
    request->max_tokens = 8;
    request->user = &loaded;
    require(tandem_submit(engine, request, NULL, &error) == 0, error.message);
    for (bool done = false; !done;) {
        Event *event = tandem_next_event(engine, -1);
        done = event->kind == EVENT_DONE;
        require(event->user == &loaded, "the event is not ours");
        require(!done || (event->status == 0 && event->answer_tokens == 8), "the answer failed");
        fputs(done ? "\n" : event->text, stdout);
        tandem_free(event);
    }
    tandem_engine_close(engine);
    require_untouched(options + 1, guards);
    require_untouched(request + 1, guards);
}

int main(int argc, char **argv) {
    require(argc == 3, "usage: old_program CONFIG PROMPT");
    void *config = NULL;
    Error error;
    require(tandem_config_from_json(argv[1], &config, &error) == 0, error.message);
    answer(config, argv[2], 512);
    answer(config, argv[2], 0);
    tandem_config_free(config);
    return 0;
}
