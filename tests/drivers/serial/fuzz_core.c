/* Feeds the core a script from standard input, and aborts if it breaks a promise.
 * A step is: microseconds since the last (u32), the e-stop pin (u8), a length (u8), the bytes.
 * What the core sends goes to standard output, and the number of driven steps to standard error. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "hil_core.h"

int main(void) {
    /* Each on the heap, alone, so that AddressSanitizer sees a step beyond either end. */
    hil_core *core = malloc(sizeof *core);
    uint8_t *out = malloc(HIL_MAX_FRAME), bytes[255], head[2];
    uint32_t now_us = 0, pause_us;
    long driven = 0;
    hil_init(core, "an id that is longer than any may be", HIL_CAN_COAST | HIL_CAN_BRAKE);
    while (fread(&pause_us, 4, 1, stdin) && fread(head, 2, 1, stdin)) {
        size_t length = fread(bytes, 1, head[1], stdin);
        now_us += pause_us;
        for (size_t at = 0; at < length; at++) hil_receive(core, bytes[at], now_us);
        hil_poll(core, now_us, head[0]);
        if (core->output == HIL_DRIVE) {
            assert(!head[0] && core->state == HIL_ARMED && core->token != 0);
            assert(now_us - core->fed_us <= core->timeout_us && core->duty >= -HIL_FULL_DUTY);
            driven++;
        } else {
            assert(core->duty == 0 && core->output <= HIL_BRAKE);
        }
        while (hil_has_reply(core))
            fwrite(out, 1, hil_reply(core, now_us, now_us * 77, (int16_t)now_us, out), stdout);
    }
    fprintf(stderr, "%ld", driven);
    free(core);
    free(out);
    return 0;
}
