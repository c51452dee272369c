/* A model predictive controller, written by Reverie. It uses no heap, and no library but math.h.
 *
 * Call controller_init once, and then controller_step $period.
 * All values are in the units of the logs.
 */
#ifndef CONTROLLER_H
#define CONTROLLER_H

#ifdef __cplusplus
extern "C" {
#endif

/* Places in the arrays of readings, setpoints and actions. The disturbances follow the outputs. */
enum { $readings, CONTROLLER_READINGS };
enum { $setpoints, CONTROLLER_SETPOINTS };
enum { $actions, CONTROLLER_ACTIONS };
enum { CONTROLLER_OUTPUTS = $outputs, CONTROLLER_DISTURBANCES = $disturbances, CONTROLLER_HORIZON = $horizon };

/* A step returns 0, or the sum of these. */
enum {
    CONTROLLER_REJECTED = 1,      /* A reading or an applied action was missing, absurd or frozen, and was ignored. */
    CONTROLLER_OUTSIDE_RANGE = 2, /* The plant is outside the range of the logs. */
    CONTROLLER_UNREACHABLE = 4,   /* It steers to the nearest steady state, as none reaches the setpoint. */
    CONTROLLER_NOT_SOLVED = 8,    /* No plan was found, and the action is held. */
    CONTROLLER_NOT_STARTED = 16   /* The first readings were unusable. No action was written, so keep the plant as it is. */
};

/* These may be changed between steps. Only outputs that had a limit at export can have one. */
typedef struct {
    double weights[CONTROLLER_OUTPUTS], output_low[CONTROLLER_OUTPUTS], output_high[CONTROLLER_OUTPUTS];
    double action_low[CONTROLLER_ACTIONS], action_high[CONTROLLER_ACTIONS], max_change[CONTROLLER_ACTIONS];
    double move_weight;
} controller_settings;

/* It is large, so make it static. */
typedef struct {
    controller_settings settings;

    /* The results of the last step. The flags are 0 or 1. */
    double planned_actions[CONTROLLER_HORIZON][CONTROLLER_ACTIONS], forecast[CONTROLLER_HORIZON][CONTROLLER_OUTPUTS];
    double target[CONTROLLER_OUTPUTS], is_unreachable[CONTROLLER_OUTPUTS];
    double is_rejected[CONTROLLER_READINGS + CONTROLLER_ACTIONS]; /* Readings, applied actions. */
    double is_outside[CONTROLLER_READINGS + CONTROLLER_ACTIONS]; /* Outputs, actions, disturbances. */

    /* The rest is its own. */
    int has_started, integers[$integers];
    double memory[$memory], next_memory[$memory], work[$work];
    double setpoints[CONTROLLER_HORIZON][CONTROLLER_OUTPUTS], future[CONTROLLER_HORIZON * CONTROLLER_DISTURBANCES + 1];
} controller;

void controller_init(controller *self);

/* One decision. A missing reading is NAN. `applied` is what reached the plant after the last step, or NULL if that
 * was the step's own action. On the first step, it is what the plant is running with. */
int controller_step(controller *self, const double *readings, const double *setpoints, const double *applied,
                    double *action);

/* The same, with so many coming rows of setpoints, and of disturbances. The last row of each holds. */
int controller_preview(controller *self, const double *readings, const double *setpoints, int setpoint_rows,
                       const double *disturbances, int disturbance_rows, const double *applied, double *action);

#ifdef __cplusplus
}
#endif

#endif
