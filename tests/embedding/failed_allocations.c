/* failed_allocations CONFIG: repeats an engine's whole life, each time failing an allocation at
 * another place, and prints how many places there were. A place is an allocator's last few callers.
 * The linker sends the library's allocations here, and a hook sends cJSON's. */
#include <cjson/cJSON.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <sys/mman.h>

#include "tests/embedding/host.h"

enum {
    CALLERS = 8,
    MAX_PLACES = 4096,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tried[MAX_PLACES][CALLERS];
static int tried_count;
static bool armed;

/* The first allocation from a place that has not been tried fails, and disarms the rest. */
static bool fails(void) {
    pthread_mutex_lock(&lock);
    bool fresh = armed;
    if (armed) {
        CHECK(tried_count < MAX_PLACES);
        memset(tried[tried_count], 0, sizeof *tried);
        backtrace(tried[tried_count], CALLERS);
        for (int i = 0; fresh && i < tried_count; i++) {
            fresh = memcmp(tried[i], tried[tried_count], sizeof *tried) != 0;
        }
        tried_count += fresh;
        armed = !fresh;
    }
    pthread_mutex_unlock(&lock);
    errno = fresh ? ENOMEM : errno;
    return fresh;
}

#define WRAP(name, failure, parameters, arguments)                                                 \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters {                                                               \
        return fails() ? (failure) : __real_##name arguments;                                      \
    }

WRAP(malloc, NULL, (size_t size), (size))
WRAP(calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(realloc, NULL, (void *old, size_t size), (old, size))
WRAP(aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(strdup, NULL, (const char *text), (text))
WRAP(strndup, NULL, (const char *text, size_t length), (text, length))
WRAP(mmap64, MAP_FAILED, (void *at, size_t size, int access, int flags, int file, off_t offset),
     (at, size, access, flags, file, offset))

static tandem_status use(tandem_engine *engine, Answer *answer, tandem_error *error) {
    static const char body[] = "{\"model\": \"m\", \"max_tokens\": 1, \"logprobs\": true,"
                               "\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}]}";
    Answer response;
    char *stats = NULL;
    tandem_status status = ask(engine, "hi", 2, answer, error);
    status = status ? status : ask_in_json(engine, body, &response, error);
    status = status ? status : tandem_engine_stats(engine, &stats, error);
    tandem_free(stats);
    return status;
}

/* Returns whether an allocation failed. */
static bool disarm(void) {
    pthread_mutex_lock(&lock);
    bool failed = !armed;
    armed = false;
    pthread_mutex_unlock(&lock);
    return failed;
}

static bool live_once(const char *config, const Answer *expected) {
    tandem_engine *engine = NULL;
    tandem_error error = {0};
    Answer answer = {0};
    armed = true;
    tandem_status status = try_to_open(config, NULL, &engine, &error);
    status = status ? status : use(engine, &answer, &error);
    bool failed = disarm();
    if (status != TANDEM_OK) {
        CHECK(failed && error.status == status);
        printf("%d: %s\n", status, error.message);
    }
    if (engine && status != TANDEM_OK) {
        CHECK_OK(use(engine, &answer, &error));
    }
    CHECK(!engine || strcmp(answer.text, expected->text) == 0);
    tandem_engine_close(engine);
    return failed;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    cJSON_InitHooks(&(cJSON_Hooks){__wrap_malloc, free});
    tandem_engine *engine = open_engine(argv[1]);
    Answer expected;
    tandem_error error;
    CHECK_OK(use(engine, &expected, &error));
    tandem_engine_close(engine);
    while (live_once(argv[1], &expected)) {
    }
    printf("%d places\n", tried_count);
    return 0;
}
