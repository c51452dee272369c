/* The interface in controller.h, around the mathematics that CasADi generated in controller_solver.c. */
#include "controller.h"

#include <math.h>

int controller_start(const double **arguments, double **results, int *integers, double *work, int unused);
int controller_decide(const double **arguments, double **results, int *integers, double *work, int unused);

static const controller_settings SETTINGS = $settings;
static const int TRACKED[CONTROLLER_SETPOINTS] = $tracked;
static const double USUAL[CONTROLLER_READINGS] = $usual;
static const double FURTHEST[CONTROLLER_READINGS] = $furthest;

static int any(const double *flags, int count) {
    int found = 0;
    for (int i = 0; i < count; ++i) found |= flags[i] != 0;
    return found;
}

void controller_init(controller *self) {
    self->settings = SETTINGS;
    self->has_started = 0;
}

int controller_step(controller *self, const double *readings, const double *setpoints, const double *applied,
                    double *action) {
    return controller_preview(self, readings, setpoints, 1, 0, 0, applied, action);
}

int controller_preview(controller *self, const double *readings, const double *setpoints, int setpoint_rows,
                       const double *disturbances, int disturbance_rows, const double *applied, double *action) {
    const double *arguments[$arguments];
    double *results[$results], last[CONTROLLER_ACTIONS], is_solved;
    for (int i = 0; i < CONTROLLER_ACTIONS; ++i) last[i] = !applied ? NAN : isnan(applied[i]) ? INFINITY : applied[i];

    if (!self->has_started) {
        for (int i = 0; i < CONTROLLER_READINGS; ++i) {
            if (fabs(readings[i] - USUAL[i]) < FURTHEST[i]) continue;
            return CONTROLLER_NOT_STARTED;
        }
        arguments[0] = readings;
        arguments[1] = last;
        results[0] = self->memory;
        controller_start(arguments, results, self->integers, self->work, 0);
    }

    for (int row = 0; row < CONTROLLER_HORIZON; ++row) {
        int given = row < setpoint_rows ? row : setpoint_rows - 1;
        for (int i = 0; i < CONTROLLER_OUTPUTS; ++i) self->setpoints[row][i] = USUAL[i];
        for (int i = 0; i < CONTROLLER_SETPOINTS; ++i) {
            self->setpoints[row][TRACKED[i]] = given < 0 ? NAN : setpoints[given * CONTROLLER_SETPOINTS + i];
        }
        given = row < disturbance_rows ? row : disturbance_rows - 1;
        for (int i = 0; i < CONTROLLER_DISTURBANCES; ++i) {
            double value = given < 0 ? NAN : disturbances[given * CONTROLLER_DISTURBANCES + i];
            self->future[row * CONTROLLER_DISTURBANCES + i] = value;
        }
    }

    arguments[0] = self->memory;
    arguments[1] = readings;
    arguments[2] = last;
    arguments[3] = &self->setpoints[0][0];
    arguments[4] = self->future;
    arguments[5] = (const double *)&self->settings;
    results[0] = self->next_memory;
    results[1] = action;
    results[2] = &is_solved;
    results[3] = self->is_rejected;
    results[4] = self->is_outside;
    results[5] = self->is_unreachable;
    results[6] = self->target;
    results[7] = &self->planned_actions[0][0];
    results[8] = &self->forecast[0][0];
    if (controller_decide(arguments, results, self->integers, self->work, 0)) {
        /* The memory begins with the last action. */
        for (int i = 0; i < CONTROLLER_ACTIONS; ++i) action[i] = self->memory[i];
        self->has_started = 0;
        return CONTROLLER_NOT_SOLVED;
    }

    self->has_started = 1;
    for (int i = 0; i < $memory; ++i) {
        self->memory[i] = self->next_memory[i];
        if (!isfinite(self->memory[i])) self->has_started = 0;
    }
    return CONTROLLER_REJECTED * any(self->is_rejected, CONTROLLER_READINGS + CONTROLLER_ACTIONS) +
           CONTROLLER_OUTSIDE_RANGE * any(self->is_outside, CONTROLLER_READINGS + CONTROLLER_ACTIONS) +
           CONTROLLER_UNREACHABLE * any(self->is_unreachable, CONTROLLER_OUTPUTS) +
           CONTROLLER_NOT_SOLVED * (is_solved == 0);
}
