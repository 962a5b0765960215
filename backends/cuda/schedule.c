#include "backends/cuda/schedule.h"

enum {
    MAX_UNSPREAD_ELEMENTS = 8192, /* beyond them, one block is slower than another launch */
};

_Static_assert((int)MAX_MATVECS <= (int)MAX_ROW_STEPS, "a launch has a footprint for each job");

/* ---- Launches ---- */

static int job_count(const Launch *launch) {
    return launch->is_row_program ? launch->program.count : launch->group.count;
}

static Reach reach_into(const Launch *launch, const Footprint *footprint) {
    Reach reach = REACH_NONE;
    for (int job = 0; job < job_count(launch); job++) {
        Reach own = reach_between(&launch->footprints[job], footprint);
        reach = MAX(reach, own);
    }
    return reach;
}

static Launch *waiting(Schedule *schedule, int index) {
    return &schedule->launches[(schedule->first + index) % WAITING_LAUNCHES];
}

/* The last launch that must not follow the job, or -1. */
static int last_dependency(Schedule *schedule, const Footprint *footprint) {
    int index = schedule->count - 1;
    while (index >= 0 && reach_into(waiting(schedule, index), footprint) == REACH_NONE) {
        index--;
    }
    return index;
}

static Launch *take_first(Schedule *schedule) {
    Launch *launch = waiting(schedule, 0);
    schedule->first = (schedule->first + 1) % WAITING_LAUNCHES;
    schedule->count--;
    return launch;
}

static tandem_status launch_program(Schedule *schedule, Launch *launch) {
    Segment *segment = schedule->segment;
    launch->program.tickets = schedule->tickets_cleared ? NULL : schedule->tickets;
    schedule->tickets_cleared = true;
    int threads = segment_size(segment, TUNABLE_ROW_THREADS);
    return segment_launched(segment,
                            launch_row_program(&launch->program, launch->footprints[0].tokens,
                                               threads, segment->stream));
}

/* With the next launch too, if that can be their ending. */
static tandem_status launch_group(Schedule *schedule, const Launch *launch) {
    Segment *segment = schedule->segment;
    Ending ending = {schedule->tickets};
    if (schedule->tickets_cleared && schedule->count > 0 &&
        ending_from_program(&ending, launch, waiting(schedule, 0),
                            segment_size(segment, TUNABLE_TAIL_ELEMENTS))) {
        take_first(schedule);
    }
    MatvecSizes sizes = {segment_size(segment, TUNABLE_MATVEC_THREADS),
                         segment_size(segment, TUNABLE_MATVEC_KIB) * (int)KIB,
                         segment_size(segment, TUNABLE_ROW_THREADS)};
    return segment_launched(segment,
                            launch_matvecs(&launch->group, &ending, launch->footprints[0].tokens,
                                           sizes, segment->stream));
}

static tandem_status launch_first(Schedule *schedule) {
    Launch *launch = take_first(schedule);
    return launch->is_row_program ? launch_program(schedule, launch)
                                  : launch_group(schedule, launch);
}

static tandem_status add_launch(Schedule *schedule, Launch **launch) {
    if (schedule->count == WAITING_LAUNCHES) {
        TRY(launch_first(schedule));
    }
    *launch = waiting(schedule, schedule->count++);
    **launch = (Launch){0};
    return TANDEM_OK;
}

void schedule_open(Schedule *schedule, Segment *segment, Ticket *tickets) {
    schedule->segment = segment;
    schedule->tickets = tickets;
    schedule->tickets_cleared = false;
    schedule->first = schedule->count = 0;
}

tandem_status schedule_flush(Schedule *schedule) {
    while (schedule->count > 0) {
        TRY(launch_first(schedule));
    }
    schedule->tickets_cleared = false;
    return TANDEM_OK;
}

/* ---- Matvecs ---- */

tandem_status schedule_matvec(Schedule *schedule, const Matvec *matvec,
                              const Footprint *footprint) {
    Launch *launch = NULL;
    for (int i = last_dependency(schedule, footprint) + 1; !launch && i < schedule->count; i++) {
        Launch *other = waiting(schedule, i);
        if (!other->is_row_program && other->group.count < MAX_MATVECS &&
            other->footprints[0].tokens == footprint->tokens) {
            launch = other;
        }
    }
    if (!launch) {
        TRY(add_launch(schedule, &launch));
    }
    launch->footprints[launch->group.count] = *footprint;
    launch->group.matvecs[launch->group.count++] = *matvec;
    return TANDEM_OK;
}

/* ---- Row steps ---- */

static bool must_spread(const RowStep *step) {
    return step->kind == ROW_MERGE_SPLITS ||
           (step_may_spread(step) && step->elements > MAX_UNSPREAD_ELEMENTS);
}

static bool stays_spread(const Launch *launch, const RowStep *step, const Footprint *footprint) {
    const RowProgram *program = &launch->program;
    return program->spread && step_may_spread(step) &&
           step->elements == program->steps[0].elements &&
           reach_into(launch, footprint) <= REACH_ELEMENT;
}

/* Its block goes through such a row anyway, so to quantize the result costs less than the norm. */
static bool quantizes_norm(const RowProgram *program, const RowStep *step) {
    for (const RowStep *norm = program->steps; norm < program->steps + program->count; norm++) {
        if (step->kind == ROW_QUANTIZE && norm->kind == ROW_NORM &&
            views_equal(&norm->out, &step->in)) {
            return true;
        }
    }
    return false;
}

static bool program_takes(const Launch *launch, const RowStep *step, const Footprint *footprint) {
    if (!launch->is_row_program || launch->program.count == MAX_ROW_STEPS ||
        launch->footprints[0].tokens != footprint->tokens) {
        return false;
    }
    if ((must_spread(step) && !quantizes_norm(&launch->program, step)) ||
        must_spread(&launch->program.steps[0])) {
        return stays_spread(launch, step, footprint);
    }
    return reach_into(launch, footprint) <= REACH_TOKEN;
}

tandem_status schedule_row_step(Schedule *schedule, const RowStep *step,
                                const Footprint *footprint) {
    int index = last_dependency(schedule, footprint);
    index = MAX(index, 0);
    while (index < schedule->count && !program_takes(waiting(schedule, index), step, footprint)) {
        index++;
    }
    Launch *launch = waiting(schedule, index);
    if (index < schedule->count) {
        launch->program.spread = stays_spread(launch, step, footprint);
    } else {
        TRY(add_launch(schedule, &launch));
        launch->is_row_program = true;
        launch->program = (RowProgram){.spread = step_may_spread(step)};
    }
    launch->footprints[launch->program.count] = *footprint;
    launch->program.steps[launch->program.count++] = *step;
    return TANDEM_OK;
}
