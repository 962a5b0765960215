#include "runtime/outlet.h"

#include <stdlib.h>

Outlet *outlet_new(EventQueue *queue, void *user, void (*on_event)(const tandem_event *event)) {
    Outlet *outlet = calloc(1, sizeof *outlet);
    QueuedEvent *final_event =
        on_event ? NULL : queued_event_new(&(tandem_event){.length = sizeof(tandem_error)});
    if (!outlet || (!on_event && !final_event)) {
        free(outlet);
        free(final_event);
        return NULL;
    }
    outlet->user = user;
    outlet->on_event = on_event;
    outlet->queue = queue;
    outlet->final_event = final_event;
    return outlet;
}

void outlet_free(Outlet *outlet) {
    if (outlet) {
        free(outlet->final_event);
        free(outlet);
    }
}

/* `room` is NULL if events go to the callback. */
static void deliver(Outlet *outlet, tandem_event event, QueuedEvent *room) {
    event.request = outlet->id;
    event.user = outlet->user;
    event.text = event.text ? event.text : "";
    if (room) {
        room->backlog = &outlet->backlog;
        event_queue_push(outlet->queue, &event, room);
    } else {
        outlet->on_event(&event);
    }
}

bool outlet_send(Outlet *outlet, tandem_event event) {
    QueuedEvent *room = outlet->on_event ? NULL : queued_event_new(&event);
    if (!outlet->on_event && !room) {
        return false;
    }
    deliver(outlet, event, room);
    return true;
}

/* In the queue, the outlet lasts until its final event is read, since the others point into it. */
void outlet_finish(Outlet *outlet, tandem_event event) {
    QueuedEvent *room = outlet->final_event;
    event.kind = TANDEM_EVENT_DONE;
    if (room) {
        room->freed_when_read = outlet;
    }
    deliver(outlet, event, room);
    if (!room) {
        free(outlet);
    }
}

bool outlet_is_held(const Outlet *outlet) {
    return outlet->paused || outlet->backlog.behind;
}
