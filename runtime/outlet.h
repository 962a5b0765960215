/* The caller's side of one accepted request: where its events go, and what the caller has asked of
 * it since. */
#pragma once

#include <stdatomic.h>

#include "runtime/events.h"

typedef struct Outlet {
    tandem_request_id id; /* set by the scheduler */
    atomic_bool cancelled, paused;
    Backlog backlog;
    void *user;
    void (*on_event)(const tandem_event *event); /* NULL: events go to the queue */
    EventQueue *queue;
    QueuedEvent *final_event; /* allocated beforehand, so that it cannot fail to come */
} Outlet;

/* NULL if memory runs out. */
Outlet *outlet_new(EventQueue *queue, void *user, void (*on_event)(const tandem_event *event));
/* For one whose request was refused. */
void outlet_free(Outlet *outlet);

/* Both are for the engine's thread, and fill in the event's `request` and `user`. */
/* False if memory runs out. */
bool outlet_send(Outlet *outlet, tandem_event event);
/* Sends TANDEM_EVENT_DONE, whose text fits a tandem_error, and gives the outlet up. */
void outlet_finish(Outlet *outlet, tandem_event event);

/* Whether the caller has paused the request, or has left too many of its events unread. */
bool outlet_is_held(const Outlet *outlet);
