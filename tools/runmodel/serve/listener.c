#include "tools/runmodel/serve/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

enum {
    HIGHEST_PORT = 65535,
    /* Left alone, the kernel takes megabytes for a client that reads nothing. */
    MOST_UNSENT_BYTES = 32 << 10,
};

bool is_address(const char *text, bool *loopback) {
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, text, &four) == 1) {
        *loopback = ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
        return true;
    }
    if (inet_pton(AF_INET6, text, &six) == 1) {
        *loopback = IN6_IS_ADDR_LOOPBACK(&six) ||
                    (IN6_IS_ADDR_V4MAPPED(&six) && six.s6_addr[12] == IN_LOOPBACKNET);
        return true;
    }
    *loopback = false;
    return false;
}

AddressText address_text(const struct sockaddr *address) {
    AddressText text = {"?", "?"};
    socklen_t length =
        address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
    getnameinfo(address, length, text.host, sizeof text.host, text.port, sizeof text.port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    return text;
}

static void write_url(Listener *listener) {
    AddressText text = address_text((struct sockaddr *)&listener->address);
    snprintf(listener->url, sizeof listener->url,
             listener->address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", text.host,
             text.port);
}

Exit listener_resolve(Listener *listener, const char *host, int port) {
    if (port > HIGHEST_PORT) {
        return MISUSED("--port: %d is past the last port, %d", port, HIGHEST_PORT);
    }
    char name[NI_MAXHOST];
    char service[16];
    size_t length = strlen(host);
    bool bracketed = length > 2 && host[0] == '[' && host[length - 1] == ']';
    snprintf(name, sizeof name, "%.*s", (int)length - 2 * bracketed, host + bracketed);
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo wanted = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    int problem = getaddrinfo(name, service, &wanted, &found);
    if (problem != 0 || !found) {
        return MISUSED("--host: \"%s\" is not an address or a known name: %s", host,
                       gai_strerror(problem));
    }
    /* Of a name's addresses, IPv4 is the one that every client tries. */
    const struct addrinfo *chosen = found;
    while (chosen && chosen->ai_family != AF_INET) {
        chosen = chosen->ai_next;
    }
    chosen = chosen ? chosen : found;
    *listener = (Listener){.address_length = chosen->ai_addrlen, .socket = -1};
    memcpy(&listener->address, chosen->ai_addr, chosen->ai_addrlen);
    is_address(address_text(chosen->ai_addr).host, &listener->loopback);
    freeaddrinfo(found);
    write_url(listener);
    return EXIT_OK;
}

static void set_option(int socket, int level, int name, int value) {
    setsockopt(socket, level, name, &value, sizeof value);
}

Exit listener_open(Listener *listener) {
    struct sockaddr *address = (struct sockaddr *)&listener->address;
    int opened = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (opened < 0) {
        return FAILED("cannot open a socket for %s: %s", listener->url, strerror(errno));
    }
    set_option(opened, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(opened, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MOST_UNSENT_BYTES);
    if (address->sa_family == AF_INET6) {
        set_option(opened, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    }
    if (bind(opened, address, listener->address_length) != 0 || listen(opened, SOMAXCONN) != 0 ||
        getsockname(opened, address, &listener->address_length) != 0) {
        int cause = errno;
        close(opened);
        return FAILED("cannot listen on %s: %s; pass another %s", listener->url, strerror(cause),
                      cause == EADDRNOTAVAIL ? "--host" : "--port");
    }
    listener->socket = opened;
    write_url(listener);
    return EXIT_OK;
}
