/* A setpoint step, a load and an absurd reading, on the identified model with its noise. */
enum { TEST_ROWS = $rows };
static const double TEST_SPANS[CONTROLLER_ACTIONS] = $spans;
static const double TEST_READINGS[TEST_ROWS][CONTROLLER_READINGS] = $test_readings;
static const double TEST_SETPOINTS[TEST_ROWS][CONTROLLER_SETPOINTS] = $test_setpoints;
static const double TEST_APPLIED[TEST_ROWS][CONTROLLER_ACTIONS] = $test_applied;
static const double TEST_ACTIONS[TEST_ROWS][CONTROLLER_ACTIONS] = $test_actions;
