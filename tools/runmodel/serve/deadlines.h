/* The time by which each connection must have sent a request's headers. libmicrohttpd reports
 * nothing until they are whole, and starts its own timeout afresh at every byte. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

typedef struct Deadline Deadline;

typedef struct Deadlines {
    int seconds;
    pthread_mutex_t lock; /* over the list and its items */
    LIST_HEAD(, Deadline) list;
} Deadlines;

/* It starts running. Remove it before the socket closes. NULL if memory runs out, which the other
 * calls accept; the socket has then been shut down. */
Deadline *deadline_add(Deadlines *deadlines, int socket);
void deadline_remove(Deadlines *deadlines, Deadline *deadline);
void deadline_stop(Deadlines *deadlines, Deadline *deadline);
void deadline_restart(Deadlines *deadlines, Deadline *deadline);

/* Shuts down the sockets that are late. Returns the milliseconds before another can be. */
int deadlines_enforce(Deadlines *deadlines);
