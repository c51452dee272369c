/* Replays a closed loop that was recorded in Python, and checks that this build makes the same decisions.
 *
 *     cc -O2 -o example example.c controller.c controller_solver.c -lm && ./example
 *
 * Do not use -ffast-math, as missing readings and open limits are NAN and INFINITY.
 */
#include <math.h>
#include <stdio.h>

#include "controller.h"
#include "test_vector.h"

static controller mpc;

int main(void) {
    double action[CONTROLLER_ACTIONS], worst = 0;
    controller_init(&mpc);
    for (int row = 0; row < TEST_ROWS; ++row) {
        /* On a plant: wait for the next period, read the sensors, step, and write the action out. */
        int status = controller_step(&mpc, TEST_READINGS[row], TEST_SETPOINTS[row], TEST_APPLIED[row], action);
        if (status & CONTROLLER_REJECTED) printf("Row %d: a reading was rejected\n", row);
        for (int i = 0; i < CONTROLLER_ACTIONS; ++i) {
            double difference = fabs(action[i] - TEST_ACTIONS[row][i]) / TEST_SPANS[i];
            worst = fmax(worst, isnan(difference) ? INFINITY : difference);
        }
    }
    printf("Over %d rows, the actions differ from Python's by at most %.1e of their span\n", TEST_ROWS, worst);
    return worst > 1e-4;
}
