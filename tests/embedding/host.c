#include "tests/embedding/host.h"

void give_up(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: %s\n", file, line, what);
    _Exit(1);
}

tandem_status try_to_open(const char *json, const tandem_options *options, tandem_engine **engine,
                          tandem_error *error) {
    tandem_config *config = NULL;
    tandem_status status = tandem_config_from_json(json, &config, error);
    if (status == TANDEM_OK) {
        status = tandem_engine_open(config, options, engine, error);
    }
    tandem_config_free(config);
    return status;
}

tandem_engine *open_engine(const char *json) {
    tandem_engine *engine = NULL;
    tandem_error error;
    CHECK_OK(try_to_open(json, NULL, &engine, &error));
    return engine;
}

tandem_status await_answer(tandem_engine *engine, Answer *answer, tandem_error *error) {
    *answer = (Answer){0};
    tandem_event *event = tandem_next_event(engine, -1);
    for (; event->kind != TANDEM_EVENT_DONE; event = tandem_next_event(engine, -1)) {
        strncat(answer->text, event->text, sizeof answer->text - 1 - strlen(answer->text));
        tandem_free(event);
    }
    answer->tokens = event->answer_tokens;
    error->status = event->status;
    snprintf(error->message, sizeof error->message, "%s", event->text);
    tandem_free(event);
    return error->status;
}

tandem_status ask(tandem_engine *engine, const char *question, int max_tokens, Answer *answer,
                  tandem_error *error) {
    tandem_request request;
    tandem_request_init(engine, &request, sizeof request);
    request.messages = &(tandem_message){"user", question};
    request.message_count = 1;
    request.temperature = 0;
    request.max_tokens = max_tokens;
    tandem_status status = tandem_submit(engine, &request, NULL, error);
    return status == TANDEM_OK ? await_answer(engine, answer, error) : status;
}

tandem_status ask_in_json(tandem_engine *engine, const char *body, Answer *answer,
                          tandem_error *error) {
    tandem_json_request request = {sizeof request, TANDEM_OPENAI_CHAT, body, strlen(body)};
    tandem_status status = tandem_submit_json(engine, &request, NULL, error);
    return status == TANDEM_OK ? await_answer(engine, answer, error) : status;
}
