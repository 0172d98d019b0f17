/* The core as a shared library, for the emulator: one call is one pass of a board's main loop. */
#include <stdio.h>
#include <stdlib.h>

#include "hil_core.h"

/* Mirrored by `Pins` in hil.drivers.serial.board. */
typedef struct {
    uint32_t now_us, count;
    int16_t current_ma, duty;
    uint8_t estop, may_send, output;
    uint8_t sent[2 * HIL_MAX_FRAME];
} hil_pins;

typedef struct {
    hil_core core;
    char id[HIL_MAX_ID + 1];
} hil_board;

size_t hil_host_size(void) { return sizeof(hil_board); }

void hil_host_reset(hil_board *board, const char *id, uint8_t abilities) {
    snprintf(board->id, sizeof board->id, "%s", id);
    hil_init(&board->core, board->id, abilities);
}

/* Returns how many bytes it has put in `pins->sent`. */
int hil_host_step(hil_board *board, hil_pins *pins, const uint8_t *received, int length) {
    hil_core *core = &board->core;
    int sent = 0;
    for (int at = 0; at < length; at++) hil_receive(core, received[at], pins->now_us);
    hil_poll(core, pins->now_us, pins->estop);
    pins->output = core->output;
    pins->duty = core->duty;
    while (pins->may_send && hil_has_reply(core))
        sent += hil_reply(core, pins->now_us, pins->count, pins->current_ma, pins->sent + sent);
    return sent;
}
