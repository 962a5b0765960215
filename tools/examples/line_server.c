/* A chat server of one's own: many conversations, one engine, one thread, one epoll loop.
 *
 *     line_server placement.json 7000     and then, as often as you like:     nc 127.0.0.1 7000
 *
 * A connection is a conversation. Each line that the client sends is a turn, and the answer streams
 * back as one line, with "\n" for a newline and "\\" for a backslash. A failure is a line that
 * opens with "error: ", after which the server hangs up. A client that closes its sending half has
 * left. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <tandem.h>
#include <unistd.h>

enum {
    MAX_CLIENTS = 64,
    MAX_MESSAGES = 256,
    MAX_LINE = 8192,
};

/* What epoll reports: one of these, or a client's index. */
enum {
    LISTENER = MAX_CLIENTS,
    ENGINE,
    STOP,
};

typedef struct Bytes {
    char *data; /* ends in a NUL */
    size_t length;
} Bytes;

typedef struct Client {
    bool connected;
    /* From tandem_submit() to TANDEM_EVENT_DONE. Events point here meanwhile, so the slot stays
     * taken even if the client has gone. */
    bool answering;
    bool paused;
    int socket;
    tandem_request_id request;
    Bytes received, unsent, answer;
    tandem_message messages[MAX_MESSAGES];
    size_t message_count;
} Client;

static tandem_engine *engine;
static Client clients[MAX_CLIENTS];
static int poller, stop;

static void require(bool succeeded, const char *message) {
    if (!succeeded) {
        fprintf(stderr, "line_server: %s\n", message ? message : strerror(errno));
        exit(1);
    }
}

static void note(const Client *client, const char *what) {
    fprintf(stderr, "client %td %s\n", client - clients, what);
}

static void append(Bytes *bytes, const char *data, size_t length) {
    char *grown = realloc(bytes->data, bytes->length + length + 1);
    require(grown, "out of memory");
    memcpy(grown + bytes->length, data, length);
    *bytes = (Bytes){grown, bytes->length + length};
    grown[bytes->length] = '\0';
}

static void consume(Bytes *bytes, size_t length) {
    bytes->length -= length;
    memmove(bytes->data, bytes->data + length, bytes->length + 1);
}

static void watch(int operation, int descriptor, uint32_t events, uint32_t tag) {
    struct epoll_event event = {.events = events, .data.u32 = tag};
    require(epoll_ctl(poller, operation, descriptor, &event) == 0, NULL);
}

/* ---- A conversation ---- */

static void forget(Client *client) {
    for (size_t i = 0; i < client->message_count; i++) {
        free((char *)client->messages[i].content);
    }
    free(client->received.data);
    free(client->unsent.data);
    free(client->answer.data);
    *client = (Client){0};
}

static void hang_up(Client *client) {
    close(client->socket);
    client->connected = false;
    if (client->answering) {
        tandem_cancel(engine, client->request); /* its last event still comes */
    } else {
        forget(client);
    }
}

static void fail(Client *client, const char *message) {
    dprintf(client->socket, "%serror: %s\n", client->answer.length ? "\n" : "", message);
    hang_up(client);
}

/* Submits the client's next line, if it is all here. Returns what is wrong with it, or NULL. */
static const char *start_turn(Client *client, tandem_error *error) {
    Bytes *received = &client->received;
    const char *end = received->length ? memchr(received->data, '\n', received->length) : NULL;
    if (!end) {
        return received->length < MAX_LINE ? NULL : "the line is too long";
    }
    if (client->message_count == MAX_MESSAGES) {
        return "the conversation is too long";
    }
    Bytes line = {0};
    append(&line, received->data, (size_t)(end - received->data));
    consume(received, line.length + 1);
    client->messages[client->message_count++] = (tandem_message){"user", line.data};

    tandem_request request;
    tandem_request_init(engine, &request, sizeof request);
    request.messages = client->messages;
    request.message_count = client->message_count;
    request.user = client;
    client->answering = tandem_submit(engine, &request, &client->request, error) == TANDEM_OK;
    return client->answering ? NULL : error->message;
}

/* After anything has happened to a client: sends what it can, and decides what to wait for. */
static void advance(Client *client) {
    if (client->unsent.length) {
        ssize_t sent = write(client->socket, client->unsent.data, client->unsent.length);
        consume(&client->unsent, sent > 0 ? (size_t)sent : 0); /* epoll reports a broken socket */
    }
    /* An answer that nobody is reading gives its place to the others. */
    bool behind = client->unsent.length > 0;
    if (client->answering && client->paused != behind) {
        tandem_pause(engine, client->request, behind);
        client->paused = behind;
        note(client, behind ? "is paused" : "goes on");
    }
    tandem_error error;
    const char *problem = client->answering || behind ? NULL : start_turn(client, &error);
    if (problem) {
        fail(client, problem);
        return;
    }
    uint32_t wanted = behind ? EPOLLOUT : client->answering ? 0 : EPOLLIN;
    watch(EPOLL_CTL_MOD, client->socket, wanted | EPOLLRDHUP, (uint32_t)(client - clients));
}

/* ---- What the engine says ---- */

static void on_text(Client *client, const char *text, size_t length) {
    append(&client->answer, text, length);
    for (size_t i = 0; i < length; i++) {
        const char *escape = text[i] == '\n' ? "\\n" : text[i] == '\\' ? "\\\\" : NULL;
        append(&client->unsent, escape ? escape : &text[i], escape ? 2 : 1);
    }
    advance(client);
}

static void on_done(Client *client, const tandem_event *event) {
    note(client, event->finish == TANDEM_FINISH_CANCELLED ? "was cancelled" : "was answered");
    client->answering = client->paused = false;
    if (!client->connected) {
        forget(client);
    } else if (event->finish == TANDEM_FINISH_ERROR) {
        fail(client, event->text);
    } else {
        const char *answer = client->answer.data ? client->answer.data : strdup("");
        client->messages[client->message_count++] = (tandem_message){"assistant", answer};
        client->answer = (Bytes){0};
        append(&client->unsent, "\n", 1);
        advance(client);
    }
}

/* One event a visit, so that sockets get their turn. The descriptor stays readable for the rest. */
static void on_engine(void) {
    tandem_event *event = tandem_next_event(engine, 0);
    if (!event) {
        return;
    }
    Client *client = event->user;
    if (event->kind == TANDEM_EVENT_DONE) {
        on_done(client, event);
    } else if (client->connected) {
        on_text(client, event->text, event->length);
    }
    tandem_free(event);
}

/* ---- What the sockets say ---- */

static void on_listener(int listener) {
    int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0) {
        return;
    }
    for (uint32_t i = 0; i < MAX_CLIENTS; i++) {
        if (!clients[i].connected && !clients[i].answering) {
            clients[i] = (Client){.connected = true, .socket = socket};
            /* The kernel would otherwise buffer whole answers for a client that reads nothing. */
            setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){256}, sizeof(int));
            setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
            watch(EPOLL_CTL_ADD, socket, EPOLLIN | EPOLLRDHUP, i);
            return;
        }
    }
    dprintf(socket, "error: the server is full\n");
    close(socket);
}

static void on_client(Client *client, uint32_t events) {
    if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) {
        hang_up(client);
        return;
    }
    if (events & EPOLLIN) {
        char data[MAX_LINE];
        ssize_t length = read(client->socket, data, MAX_LINE - client->received.length);
        append(&client->received, data, length > 0 ? (size_t)length : 0);
    }
    advance(client);
}

/* A handler works on whichever thread the signal reaches, which signalfd() does not. */
static void on_signal(int number) {
    eventfd_write(stop, (eventfd_t)number);
}

static int listen_on_loopback(const char *port) {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)strtol(port, NULL, 10)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    require(bind(listener, (struct sockaddr *)&address, size) == 0, NULL);
    require(listen(listener, MAX_CLIENTS) == 0, NULL);
    getsockname(listener, (struct sockaddr *)&address, &size);
    fprintf(stderr, "listening on 127.0.0.1:%d\n", ntohs(address.sin_port));
    return listener;
}

int main(int argc, char **argv) {
    require(argc == 3, "name a placement file, and a port (0 takes any)");
    tandem_config *config = NULL;
    tandem_error error;
    require(tandem_config_from_file(argv[1], &config, &error) == TANDEM_OK, error.message);
    require(tandem_engine_open(config, NULL, &engine, &error) == TANDEM_OK, error.message);
    tandem_config_free(config);

    poller = epoll_create1(EPOLL_CLOEXEC);
    stop = eventfd(0, EFD_CLOEXEC);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_signal}, NULL);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_signal}, NULL);
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    int listener = listen_on_loopback(argv[2]);
    watch(EPOLL_CTL_ADD, listener, EPOLLIN, LISTENER);
    watch(EPOLL_CTL_ADD, tandem_event_descriptor(engine), EPOLLIN, ENGINE);
    watch(EPOLL_CTL_ADD, stop, EPOLLIN, STOP);

    for (bool running = true; running;) {
        struct epoll_event ready;
        if (epoll_wait(poller, &ready, 1, -1) != 1) {
            require(errno == EINTR, NULL);
        } else if (ready.data.u32 == LISTENER) {
            on_listener(listener);
        } else if (ready.data.u32 == ENGINE) {
            on_engine();
        } else if (ready.data.u32 == STOP) {
            running = false;
        } else {
            on_client(&clients[ready.data.u32], ready.events);
        }
    }
    tandem_engine_close(engine);
    return 0;
}
