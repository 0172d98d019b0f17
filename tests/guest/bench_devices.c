// SPDX-License-Identifier: MIT
/*
 * What a Pi has and the guest's kernel lacks, so that the drivers meet the real sysfs, i2c-dev
 * and spidev: a PWM block with a Pi 5's name, an I2C bus, and an SPI bus. (i2c-stub will not do:
 * it has no plain I2C transfers.) The chips give fixed readings.
 */
#include <linux/i2c.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/pwm.h>
#include <linux/spi/spi.h>

static int pwm_apply(struct pwm_chip *chip, struct pwm_device *pwm, const struct pwm_state *state)
{
	return 0;
}

static const struct pwm_ops pwm_ops = { .apply = pwm_apply, .owner = THIS_MODULE };
static struct pwm_chip pwm_block = { .ops = &pwm_ops, .npwm = 4 };

/* 0x36: an AS5600 at an eighth of a turn. 0x40, 0x41: an INA226 and an INA219, -10 mV and 12 V. */
static u8 as5600[256 + 8] = { [0x0b] = 0x20, [0x0c] = 0x02, [0x0d] = 0x00 };
static u16 ina[2][256] = {
	{ [0] = 0x4127, [1] = (u16)-4000, [2] = 9600, [0xfe] = 0x5449, [0xff] = 0x2260 },
	{ [0] = 0x399f, [1] = (u16)-1000, [2] = 3000 << 3 },
};

static int i2c_transfer_all(struct i2c_adapter *adapter, struct i2c_msg *messages, int count)
{
	u8 pointer = 0;
	int i;

	for (i = 0; i < count; i++) {
		struct i2c_msg *m = &messages[i];
		bool is_ina = m->addr == 0x40 || m->addr == 0x41;

		if ((!is_ina && m->addr != 0x36) || m->len < 1 || m->len > 3)
			return -ENXIO;
		if (!(m->flags & I2C_M_RD)) {
			pointer = m->buf[0];
			if (is_ina && m->len == 3)
				ina[m->addr & 1][pointer] = m->buf[1] << 8 | m->buf[2];
		} else if (is_ina && m->len == 2) {
			m->buf[0] = ina[m->addr & 1][pointer] >> 8;
			m->buf[1] = ina[m->addr & 1][pointer];
		} else {
			memcpy(m->buf, &as5600[pointer], m->len);
		}
	}
	return count;
}

static u32 i2c_abilities(struct i2c_adapter *adapter)
{
	return I2C_FUNC_I2C;
}

static const struct i2c_algorithm i2c_algorithm = {
	.master_xfer = i2c_transfer_all,
	.functionality = i2c_abilities,
};
static struct i2c_adapter i2c_bus = {
	.owner = THIS_MODULE, .algo = &i2c_algorithm, .nr = 1, .name = "bench",
};

/* Select 0: an MCP3008 whose input n reads 100 n. Select 1: an LS7366R, a count on at each read. */
static int spi_transfer_one(struct spi_controller *bus, struct spi_device *chip,
			    struct spi_transfer *transfer)
{
	static u32 count = 0xfffffffc;
	static u8 mode;
	const u8 *sent = transfer->tx_buf;
	u8 answer[5] = { 0 };

	if (transfer->len < 2 || transfer->len > sizeof(answer))
		return -EINVAL;
	if (chip->chip_select == 0)
		*(__be16 *)&answer[1] = cpu_to_be16(100 * (sent[1] >> 4 & 7));
	else if (sent[0] == 0x88)
		mode = sent[1];
	else if (sent[0] == 0x48)
		answer[1] = mode;
	else if (sent[0] == 0x60)
		*(__be32 *)&answer[1] = cpu_to_be32(count++);
	memcpy(transfer->rx_buf, answer, transfer->len);
	return 0;
}

static int __init bench_init(void)
{
	struct platform_device *block;
	struct spi_controller *spi_bus;
	int error, select;

	block = platform_device_register_simple("1f00098000.pwm", PLATFORM_DEVID_NONE, NULL, 0);
	if (IS_ERR(block))
		return PTR_ERR(block);
	pwm_block.dev = &block->dev;
	spi_bus = spi_alloc_master(&block->dev, 0);
	if (!spi_bus)
		return -ENOMEM;
	spi_bus->bus_num = 0;
	spi_bus->num_chipselect = 2;
	spi_bus->transfer_one = spi_transfer_one;
	error = pwmchip_add(&pwm_block) ?: i2c_add_numbered_adapter(&i2c_bus) ?:
		spi_register_controller(spi_bus);
	for (select = 0; select < 2 && !error; select++) {
		/* One of the names that spidev binds to. */
		struct spi_board_info chip = {
			.modalias = "dh2228fv", .chip_select = select, .max_speed_hz = 1000000,
		};

		error = spi_new_device(spi_bus, &chip) ? 0 : -ENODEV;
	}
	return error;
}
module_init(bench_init);

MODULE_LICENSE("Dual MIT/GPL");
