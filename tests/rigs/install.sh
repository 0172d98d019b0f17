#!/usr/bin/env bash
# Installs the test beds that stand in for hardware, from Debian's packages.
set -euo pipefail
packages=(
  build-essential                                                                     # host firmware
  simavr libsimavr-dev libelf-dev gcc-avr avr-libc arduino-core-avr arduino-builder   # AVR firmware
  chromium                                                                            # the console
)
if dpkg -s "${packages[@]}" >/dev/null 2>&1; then exit 0; fi
as_root=()
if [ "$(id -u)" != 0 ]; then as_root=(sudo); fi
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}"
