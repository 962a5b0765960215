#include "runtime/events.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"

QueuedEvent *queued_event_new(const tandem_event *event) {
    return calloc(1, sizeof(QueuedEvent) + event->logprob_count * sizeof(tandem_logprob) +
                         event->length + 1);
}

tandem_status event_queue_open(EventQueue *queue, tandem_error *error) {
    *queue = (EventQueue){.descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (queue->descriptor < 0) {
        return FAIL(error, TANDEM_ERROR_IO, "cannot make an event descriptor; are too many open?");
    }
    pthread_mutex_init(&queue->lock, NULL);
    return TANDEM_OK;
}

void event_queue_close(EventQueue *queue) {
    close(queue->descriptor);
    pthread_mutex_destroy(&queue->lock);
}

void event_queue_push(EventQueue *queue, const tandem_event *event, QueuedEvent *room) {
    room->event = *event;
    room->event.text = memcpy(room->logprobs + event->logprob_count, event->text, event->length);
    if (event->logprob_count > 0) {
        room->event.logprobs =
            memcpy(room->logprobs, event->logprobs, event->logprob_count * sizeof(tandem_logprob));
    }
    pthread_mutex_lock(&queue->lock);
    if (queue->first) {
        queue->last->next = room;
    } else {
        queue->first = room;
        eventfd_write(queue->descriptor, 1);
    }
    queue->last = room;
    pthread_mutex_unlock(&queue->lock);
}

static QueuedEvent *take(EventQueue *queue) {
    pthread_mutex_lock(&queue->lock);
    QueuedEvent *taken = queue->first;
    if (taken) {
        queue->first = taken->next;
    }
    if (taken && !queue->first) {
        eventfd_t count = 0;
        eventfd_read(queue->descriptor, &count);
    }
    pthread_mutex_unlock(&queue->lock);
    return taken;
}

QueuedEvent *event_queue_pop(EventQueue *queue, int timeout_ms) {
    double deadline = clock_seconds() + timeout_ms * 1e-3;
    for (;;) {
        QueuedEvent *event = take(queue);
        double left_ms = ceil((deadline - clock_seconds()) * 1e3);
        if (event || (timeout_ms >= 0 && left_ms <= 0)) {
            return event;
        }
        struct pollfd readable = {queue->descriptor, POLLIN};
        poll(&readable, 1, timeout_ms < 0 ? -1 : (int)left_ms);
    }
}
