/* The board's end of serial.motor: frames, the session, and the timeout that stops the motor.
 *
 * The core touches no hardware and allocates nothing. A port's main loop goes:
 *
 *   hil_receive   for each byte that has arrived
 *   hil_poll      always, at least once a millisecond
 *   apply         core.output and core.duty to the bridge
 *   hil_reply     when hil_has_reply, and there is room to send HIL_MAX_FRAME bytes
 *
 * Times are microseconds from a free-running counter that wraps at 2^32.
 */
#ifndef HIL_CORE_H
#define HIL_CORE_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HIL_VERSION 1
#define HIL_FULL_DUTY 32767
#define HIL_MAX_ID 16
#define HIL_MAX_FRAME 32
#ifndef HIL_MAX_TIMEOUT_MS
#define HIL_MAX_TIMEOUT_MS 5000
#endif

enum hil_output { HIL_COAST, HIL_BRAKE, HIL_DRIVE };
enum hil_ability { HIL_CAN_COAST = 1, HIL_CAN_BRAKE = 2, HIL_SENSES_CURRENT = 4 };
/* Those after HIL_ARMED latch. */
enum hil_state { HIL_IDLE, HIL_ARMED, HIL_TIMED_OUT, HIL_EXPIRED, HIL_ESTOP };

typedef struct {
    uint8_t output; /* enum hil_output */
    int16_t duty;   /* within +-HIL_FULL_DUTY, and 0 unless output is HIL_DRIVE */

    /* The rest is the core's own. */
    const char *id;
    uint8_t abilities, state, stop;
    bool owes_identity, owes_sample, streaming, commands_expired;
    uint16_t token, sequence, timeout_ms, period_us;
    uint32_t timeout_us, fed_us, heard_us, sampled_us;
    uint8_t received;
    uint8_t frame[HIL_MAX_FRAME];
} hil_core;

/* `id` must outlive the core. `abilities` is a sum of enum hil_ability. */
void hil_init(hil_core *core, const char *id, uint8_t abilities);
void hil_receive(hil_core *core, uint8_t byte, uint32_t now_us);
void hil_poll(hil_core *core, uint32_t now_us, bool estop);

static inline bool hil_has_reply(const hil_core *core) {
    return core->owes_identity || core->owes_sample;
}

/* Puts one frame in `out`, and returns its length. `count` is the encoder's at `now_us`. */
uint8_t hil_reply(hil_core *core, uint32_t now_us, uint32_t count, int16_t current_ma,
                  uint8_t out[HIL_MAX_FRAME]);

/* The count's change between two levels of an encoder (A is bit 0, B is bit 1): +1 where A leads.
 * Where both have changed an edge was missed, and the direction is unknown. */
static inline int8_t hil_quadrature(uint8_t before, uint8_t after) {
    uint8_t changed = (before ^ after) & 3;
    if (changed == 0 || changed == 3) return 0;
    return ((before >> 1) ^ after) & 1 ? 1 : -1;
}

#ifdef __cplusplus
}
#endif
#endif
