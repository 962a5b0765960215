/* The listening socket, and the addresses of its peers. */
#pragma once

#include <sys/socket.h>

#include "tools/runmodel/io.h"

typedef struct Listener {
    struct sockaddr_storage address;
    socklen_t address_length;
    bool loopback;
    int socket;
    char url[128];
} Listener;

/* Fills in the address, and opens nothing. */
Exit listener_resolve(Listener *listener, const char *host, int port);
/* Fills in the socket, which the caller closes, and the URL. */
Exit listener_open(Listener *listener);

/* Whether this is an IPv4 or IPv6 address, without brackets, and if so whether on loopback. */
bool is_address(const char *text, bool *loopback);

typedef struct AddressText {
    char host[64], port[8];
} AddressText;
AddressText address_text(const struct sockaddr *address);
