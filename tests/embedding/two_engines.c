/* two_engines CONFIG: two threads each open, use and close engines, and must get the answers that
 * one thread gets alone. */
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/embedding/host.h"

/* ThreadSanitizer cannot see into cJSON or the C library, so this program stands in front of the
 * two calls that write their globals, and lingers there to meet the other thread. */
static atomic_int parsing, asking_for_locale, parses;

static void be_alone(atomic_int *inside) {
    CHECK(atomic_fetch_add(inside, 1) == 0);
    usleep(500);
    atomic_fetch_sub(inside, 1);
}

void *cJSON_ParseWithLengthOpts(const char *text, size_t length, const char **end, int strict);
void *cJSON_ParseWithLengthOpts(const char *text, size_t length, const char **end, int strict) {
    void *(*real)(const char *, size_t, const char **, int) = dlsym(RTLD_NEXT, __func__);
    be_alone(&parsing);
    parses++;
    return real(text, length, end, strict);
}

struct lconv *localeconv(void) {
    struct lconv *(*real)(void) = dlsym(RTLD_NEXT, __func__);
    be_alone(&asking_for_locale);
    return real();
}

typedef struct User {
    const char *config, *question;
    Answer alone;
} User;

static pthread_barrier_t together;

static void live_once(const User *user, Answer *answer) {
    static const char body[] = "{\"model\": \"m\", \"max_tokens\": 2, \"logprobs\": true,"
                               "\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}]}";
    tandem_engine *engine = NULL;
    tandem_error error;
    CHECK(try_to_open("{\"context\": 1.5,", NULL, &engine, &error) == TANDEM_ERROR_CONFIG);
    engine = open_engine(user->config);
    CHECK_OK(ask_in_json(engine, body, answer, &error));
    CHECK_OK(ask(engine, user->question, 4, answer, &error));
    char *plan = NULL;
    CHECK_OK(tandem_engine_plan(engine, &plan, &error));
    tandem_free(plan);
    tandem_engine_close(engine);
}

static void *live_beside_the_other(void *argument) {
    const User *user = argument;
    for (int life = 0; life < 2; life++) {
        Answer answer;
        pthread_barrier_wait(&together);
        live_once(user, &answer);
        CHECK(strcmp(answer.text, user->alone.text) == 0);
    }
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    static User users[2] = {{.question = "one"}, {.question = "and another"}};
    pthread_t threads[2];
    pthread_barrier_init(&together, NULL, 2);
    for (int i = 0; i < 2; i++) {
        users[i].config = argv[1];
        live_once(&users[i], &users[i].alone);
    }
    CHECK(strcmp(users[0].alone.text, users[1].alone.text) != 0 && parses > 0);
    for (int i = 0; i < 2; i++) {
        CHECK(pthread_create(&threads[i], NULL, live_beside_the_other, &users[i]) == 0);
    }
    for (int i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
    }
    return 0;
}
