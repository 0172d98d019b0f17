/* An Uno under simavr, as a shared library. It runs only when told to, so tests own the clock. */
#include <stdlib.h>
#include <string.h>

#include "avr_adc.h"
#include "avr_ioport.h"
#include "avr_uart.h"
#include "sim_avr.h"
#include "sim_elf.h"

#define CYCLES_PER_US 16
#define INPUT_PINS (1 << 2 | 1 << 3 | 1 << 4)

typedef struct {
    avr_t *avr;
    uint8_t levels;
    int32_t count, wanted;
    avr_cycle_count_t edge_cycles, byte_cycles;
    uint8_t inbox[1 << 16], outbox[1 << 12];
    uint16_t taken, put;
    int sent;
} uno;

static avr_irq_t *irq(uno *board, uint32_t unit, int index) {
    return avr_io_getirq(board->avr, unit, index);
}

void uno_set_pin(uno *board, int pin, int level) {
    board->levels = (board->levels & ~(1 << pin)) | level << pin;
    /* Without this, any write to the port lets the pull-ups win over the level from outside. */
    avr_ioport_external_t outside = {.name = 'D', .mask = INPUT_PINS, .value = board->levels};
    avr_ioctl(board->avr, AVR_IOCTL_IOPORT_SET_EXTERNAL('D'), &outside);
    avr_raise_irq(irq(board, AVR_IOCTL_IOPORT_GETIRQ('D'), pin), level);
}

void uno_set_a0(uno *board, int millivolts) {
    avr_raise_irq(irq(board, AVR_IOCTL_ADC_GETIRQ, ADC_IRQ_ADC0), millivolts);
}

static avr_cycle_count_t next_edge(avr_t *avr, avr_cycle_count_t when, void *param) {
    uno *board = param;
    if (board->count == board->wanted) return 0;
    board->count += board->wanted > board->count ? 1 : -1;
    int phase = board->count & 3, a = phase == 1 || phase == 2, b = phase >= 2;
    if (a != (board->levels >> 2 & 1)) uno_set_pin(board, 2, a);
    if (b != (board->levels >> 3 & 1)) uno_set_pin(board, 3, b);
    return when + board->edge_cycles;
}

static avr_cycle_count_t next_byte(avr_t *avr, avr_cycle_count_t when, void *param) {
    uno *board = param;
    if (board->taken == board->put) return 0;
    uint8_t byte = board->inbox[board->taken++];
    avr_raise_irq(irq(board, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT), byte);
    return when + board->byte_cycles;
}

static void on_sent(avr_irq_t *source, uint32_t value, void *param) {
    uno *board = param;
    if (board->sent < (int)sizeof board->outbox) board->outbox[board->sent++] = value;
}

static void no_log(avr_t *avr, const int level, const char *format, va_list arguments) {}

uno *uno_new(const char *elf, int baud) {
    elf_firmware_t firmware = {0};
    avr_global_logger_set(no_log);
    if (elf_read_firmware(elf, &firmware)) return NULL;
    uno *board = calloc(1, sizeof *board);
    avr_t *avr = board->avr = avr_make_mcu_by_name("atmega328p");
    avr_init(avr);
    firmware.frequency = CYCLES_PER_US * 1000000;
    firmware.vcc = firmware.avcc = firmware.aref = 5000;
    avr_load_firmware(avr, &firmware);
    uint32_t no_flags = 0;
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &no_flags);
    avr_irq_register_notify(irq(board, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_OUTPUT), on_sent, board);
    board->byte_cycles = 10ull * firmware.frequency / baud;
    for (int pin = 2; pin <= 4; pin++) uno_set_pin(board, pin, 0);
    return board;
}

/* Run for a while, in which the encoder moves evenly to `count`. Gives the bytes sent. */
int uno_run(uno *board, int micros, int32_t count, const uint8_t *in, int length, uint8_t *out) {
    avr_t *avr = board->avr;
    avr_cycle_count_t cycles = (avr_cycle_count_t)micros * CYCLES_PER_US, end = avr->cycle + cycles;
    for (int at = 0; at < length; at++) board->inbox[board->put++] = in[at];
    if (!avr_cycle_timer_status(avr, next_byte, board))
        avr_cycle_timer_register(avr, board->byte_cycles, next_byte, board);
    board->wanted = count;
    if (count != board->count) {
        board->edge_cycles = cycles / abs(count - board->count);
        avr_cycle_timer_register(avr, board->edge_cycles / 2, next_edge, board);
    }
    board->sent = 0;
    while (avr->cycle < end) {
        int state = avr_run(avr);
        if (state == cpu_Crashed || state == cpu_Done) return -1;
    }
    memcpy(out, board->outbox, board->sent);
    return board->sent;
}

int uno_peek(uno *board, int address) { return board->avr->data[address]; }

/* Send the program into a jump to itself, in flash that it does not use. */
void uno_hang(uno *board) {
    avr_t *avr = board->avr;
    avr->pc = avr->flashend - 1025;
    avr->flash[avr->pc] = 0xFF;
    avr->flash[avr->pc + 1] = 0xCF;
}

void uno_free(uno *board) {
    avr_terminate(board->avr);
    free(board);
}
