/* Saves a launch, by having some matvecs do the row program that follows them. */
#pragma once

#include "backends/cuda/footprint.h"

typedef struct Launch {
    bool is_row_program;
    union {
        MatvecGroup group;
        RowProgram program;
    };
    Footprint footprints[MAX_ROW_STEPS]; /* of its jobs */
} Launch;

/* Fills in an empty `ending`, or returns false if the program needs its own launch. A matvec's
 * block is small, so none gets more than `tail_elements` of a step. */
bool ending_from_program(Ending *ending, const Launch *matvecs, const Launch *next,
                         int tail_elements);
