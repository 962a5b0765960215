/* consumer CONFIG: an application built against an installed Tandem, as C or as C++. It prints the
 * version, the devices and a greedy answer. */
#include <stdio.h>
#include <tandem.h>

int main(int argc, char **argv) {
    tandem_config *config = NULL;
    tandem_engine *engine = NULL;
    tandem_request request;
    tandem_error error;
    char *devices = NULL;
    if (argc != 2 || tandem_config_from_json(argv[1], &config, &error) != TANDEM_OK ||
        tandem_report_devices(NULL, NULL, &devices, &error) != TANDEM_OK ||
        tandem_engine_open(config, NULL, &engine, &error) != TANDEM_OK) {
        fprintf(stderr, "%s\n", argc == 2 ? error.message : "usage: consumer CONFIG");
        return 1;
    }
    fprintf(stderr, "%s\n%s\n", tandem_version(), devices);
    tandem_request_init(engine, &request, sizeof request);
    request.text = "abc";
    request.temperature = 0;
    request.max_tokens = 8;
    bool done = tandem_submit(engine, &request, NULL, NULL) != TANDEM_OK;
    while (!done) {
        tandem_event *event = tandem_next_event(engine, -1);
        done = event->kind == TANDEM_EVENT_DONE;
        fputs(done ? "\n" : event->text, stdout);
        tandem_free(event);
    }
    tandem_engine_close(engine);
    tandem_config_free(config);
    tandem_free(devices);
    return 0;
}
