/* What /metrics reports, in Prometheus's text format. Any thread may call. */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "tandem.h"

typedef enum Latency {
    LATENCY_QUEUE,
    LATENCY_FIRST_TOKEN,
    LATENCY_TOKEN,
    LATENCY_REQUEST,
    LATENCY_COUNT,
} Latency;

enum {
    BUCKET_COUNT = 19,
    MOST_RESPONSE_KINDS = 256, /* above the routes times the statuses that they give */
};

typedef struct Histogram {
    uint64_t buckets[BUCKET_COUNT]; /* each counts all that is within its bound */
    uint64_t count;
    double sum;
} Histogram;

typedef struct ResponseCount {
    const char *route;
    unsigned status;
    uint64_t count;
} ResponseCount;

/* Starts as `{.lock = PTHREAD_MUTEX_INITIALIZER}`. */
typedef struct Metrics {
    pthread_mutex_t lock;
    Histogram latencies[LATENCY_COUNT];
    ResponseCount responses[MOST_RESPONSE_KINDS];
    size_t response_kinds;
} Metrics;

typedef struct ServerGauges {
    bool ready;
    int connections;
    size_t body_bytes;
} ServerGauges;

/* `route` must outlive the metrics. */
void metrics_count_response(Metrics *metrics, const char *route, unsigned status);
/* Given a request's last event, and the seconds since its headers arrived. */
void metrics_count_generation(Metrics *metrics, const tandem_event *done, double seconds);
/* `engine` is NULL until it has loaded. */
void metrics_write(Metrics *metrics, const ServerGauges *gauges, tandem_engine *engine,
                   FILE *stream);
