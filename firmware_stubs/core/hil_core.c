#include "hil_core.h"

#include <string.h>

enum { HELLO = 1, STOP, CLEAR, ARM, DRIVE, IDENTITY = 0x81, SAMPLE };
enum { HEADER = 5, CHECKSUM = 2 };
/* A host that has been busy finds a fresh sample waiting; one that has gone is left in peace. */
#define STREAM_US 10000000UL

static uint16_t get16(const uint8_t *at) { return (uint16_t)(at[0] | (uint16_t)at[1] << 8); }
static uint32_t get32(const uint8_t *at) { return get16(at) | (uint32_t)get16(at + 2) << 16; }

static uint8_t *put16(uint8_t *at, uint16_t value) {
    at[0] = (uint8_t)value;
    at[1] = (uint8_t)(value >> 8);
    return at + 2;
}

static uint8_t *put32(uint8_t *at, uint32_t value) {
    return put16(put16(at, (uint16_t)value), (uint16_t)(value >> 16));
}

/* CRC-16/CCITT-FALSE, a byte at a time: a bit at a time is too slow for an AVR at 1 kHz. */
static uint16_t checksum(const uint8_t *bytes, uint8_t length) {
    uint16_t crc = 0xFFFF;
    while (length--) {
        uint8_t top = (uint8_t)(crc >> 8) ^ *bytes++;
        top ^= top >> 4;
        uint8_t high = (uint8_t)(crc ^ (uint8_t)(top << 4) ^ top >> 3);
        crc = (uint16_t)((uint16_t)high << 8 | (uint8_t)(top << 5 ^ top));
    }
    return crc;
}

/* COBS, in place. A frame this short has one code byte in front, and one for each zero. */
static void stuff(uint8_t *frame, uint8_t length) {
    uint8_t code_at = 0;
    frame[length] = 0;
    for (uint8_t at = 1; at <= length; at++) {
        if (frame[at] == 0) {
            frame[code_at] = (uint8_t)(at - code_at);
            code_at = at;
        }
    }
}

static bool unstuff(uint8_t *frame, uint8_t length) {
    for (uint8_t at = 0; at < length;) {
        uint8_t code = frame[at];
        if (code > length - at) return false;
        frame[at] = 0;
        at = (uint8_t)(at + code);
    }
    return true;
}

static void halt(hil_core *core, uint8_t state) {
    core->state = state;
    core->output = core->stop;
    core->duty = 0;
}

static void choose_stop(hil_core *core, uint8_t wish) {
    bool brake = wish == HIL_BRAKE ? core->abilities & HIL_CAN_BRAKE
                                   : !(core->abilities & HIL_CAN_COAST);
    core->stop = brake ? HIL_BRAKE : HIL_COAST;
}

static void check_timeout(hil_core *core, uint32_t now_us) {
    if (core->state == HIL_ARMED && now_us - core->fed_us > core->timeout_us)
        halt(core, core->commands_expired ? HIL_EXPIRED : HIL_TIMED_OUT);
}

static void greet(hil_core *core, uint16_t token, const uint8_t *body, uint8_t length) {
    bool understood = length == 6 && body[0] == HIL_VERSION;
    core->token = understood ? token : 0;
    if (understood) {
        uint16_t wish_ms = get16(body + 2);
        choose_stop(core, body[1]);
        core->timeout_ms = wish_ms < HIL_MAX_TIMEOUT_MS ? wish_ms : HIL_MAX_TIMEOUT_MS;
        core->timeout_us = (uint32_t)core->timeout_ms * 1000;
        core->period_us = get16(body + 4);
    }
    core->streaming = false;
    core->owes_identity = true;
    halt(core, HIL_IDLE);
}

/* A command names the sample that it answers. The timeout runs from that sample, so time spent in
 * a queue never prolongs the drive. */
static bool feed(hil_core *core, uint32_t seen_us, uint32_t now_us) {
    core->commands_expired = now_us - seen_us > core->timeout_us / 2;
    if (!core->commands_expired) core->fed_us = seen_us;
    return !core->commands_expired;
}

static void obey(hil_core *core, const uint8_t *message, uint8_t length, uint32_t now_us) {
    const uint8_t kind = message[0], *body = message + HEADER;
    const uint16_t token = get16(message + 1);
    length = (uint8_t)(length - HEADER);
    /* A command must not revive a drive whose time ran out since the last poll. */
    check_timeout(core, now_us);
    if (kind == HELLO) greet(core, token, body, length);
    const bool ours = token != 0 && token == core->token;

    if ((kind == STOP || kind == CLEAR) && length == 1) {
        /* Anyone may stop the motor; only the session may do anything else. */
        if (ours) choose_stop(core, body[0]);
        bool stays_latched = core->state > HIL_ARMED && !(ours && kind == CLEAR);
        halt(core, stays_latched ? core->state : (uint8_t)HIL_IDLE);
    } else if (kind == ARM && length == 4) {
        if (ours && core->state <= HIL_ARMED && feed(core, get32(body), now_us))
            halt(core, HIL_ARMED);
    } else if (kind == DRIVE && length == 6) {
        if (ours && core->state == HIL_ARMED && feed(core, get32(body), now_us)) {
            int16_t duty = (int16_t)get16(body + 4);
            core->duty = duty < -HIL_FULL_DUTY ? -HIL_FULL_DUTY : duty;
            core->output = HIL_DRIVE;
        }
    } else if (kind != HELLO) {
        return;
    }
    core->owes_sample = true;
    if (ours) {
        core->sequence = get16(message + 3);
        core->heard_us = now_us;
        core->streaming = core->period_us != 0;
    }
}

void hil_init(hil_core *core, const char *id, uint8_t abilities) {
    memset(core, 0, sizeof *core);
    core->id = id;
    core->abilities = abilities;
    choose_stop(core, HIL_COAST);
    halt(core, HIL_IDLE);
    /* A sample outside any session tells the host that the board has just started. */
    core->owes_sample = true;
}

void hil_receive(hil_core *core, uint8_t byte, uint32_t now_us) {
    uint8_t length = core->received;
    if (byte != 0) {
        if (length < HIL_MAX_FRAME) {
            core->frame[length] = byte;
            core->received = (uint8_t)(length + 1);
        }
        return;
    }
    core->received = 0;
    if (length < 1 + HEADER + CHECKSUM || length == HIL_MAX_FRAME) return;
    if (!unstuff(core->frame, length)) return;
    const uint8_t *message = core->frame + 1;
    length = (uint8_t)(length - 1 - CHECKSUM);
    const uint16_t crc = (uint16_t)((uint16_t)message[length] << 8 | message[length + 1]);
    if (checksum(message, length) == crc) obey(core, message, length, now_us);
}

void hil_poll(hil_core *core, uint32_t now_us, bool estop) {
    check_timeout(core, now_us);
    if (estop) halt(core, HIL_ESTOP);
    if (!core->streaming) return;
    if (now_us - core->heard_us > STREAM_US)
        core->streaming = false;
    else if (now_us - core->sampled_us >= core->period_us)
        core->owes_sample = true;
}

uint8_t hil_reply(hil_core *core, uint32_t now_us, uint32_t count, int16_t current_ma,
                  uint8_t out[HIL_MAX_FRAME]) {
    uint8_t *frame = out;
    /* A bootloader may have left half a line on the wire: end it. */
    if (core->owes_identity || core->token == 0) *frame++ = 0;
    uint8_t *const message = frame + 1;
    uint8_t *at = put16(message + 1, core->token);
    if (core->owes_identity) {
        core->owes_identity = false;
        message[0] = IDENTITY;
        *at++ = HIL_VERSION;
        *at++ = core->abilities;
        at = put16(at, core->timeout_ms);
        for (uint8_t i = 0; i < HIL_MAX_ID && core->id[i]; i++) *at++ = (uint8_t)core->id[i];
    } else {
        core->owes_sample = false;
        core->sampled_us = now_us;
        message[0] = SAMPLE;
        at = put16(at, core->sequence);
        *at++ = core->state;
        at = put16(put32(put32(at, now_us), count), (uint16_t)current_ma);
    }
    uint16_t crc = checksum(message, (uint8_t)(at - message));
    *at++ = (uint8_t)(crc >> 8);
    *at++ = (uint8_t)crc;
    stuff(frame, (uint8_t)(at - frame));
    return (uint8_t)(at + 1 - out);
}
