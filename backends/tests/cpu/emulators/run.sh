#!/bin/sh
# Runs the script in ./image under an emulator of the given architecture, and leaves its bytes in ./output.
# Needs Debian's bochs, bochs-term, bochsbios, vgabios, qemu-user and binutils-aarch64-linux-gnu.
set -eu
here=$(dirname "$0")

if [ "$1" = aarch64 ]; then
    aarch64-linux-gnu-as "$here/aarch64.s" -o runner.o
    aarch64-linux-gnu-ld runner.o -o runner
    qemu-aarch64 -version >/dev/null
    ulimit -c 0
    # A fault only cuts the output short. The Cortex-A53 has nothing beyond ARMv8.0.
    qemu-aarch64 -cpu cortex-a53 ./runner <image >output || true
    exit
fi

# Bochs wants whole cylinders, and the runner reads a little past the end.
sectors=$(($(wc -c <image) / 512))
truncate -s $(((sectors / 1008 + 2) * 1008 * 512)) image
as --defsym SECTORS=$sectors "$here/x86_64.s" -o runner.o
ld -Ttext 0x7c00 --oformat binary runner.o -o floppy
truncate -s 1474560 floppy
# Skylake-X has AVX-512 F, CD, VL, BW and DQ, so any later instruction faults.
cat >bochsrc <<END
cpu: model=corei7_skylake_x, ips=100000000, reset_on_triple_fault=0
memory: guest=256, host=256
romimage: file=/usr/share/bochs/BIOS-bochs-legacy
floppya: 1_44=floppy, status=inserted
boot: floppy
ata0-master: type=disk, path=image, mode=flat
parport1: enabled=1, file=output
display_library: term
speaker: enabled=0
sound: driver=dummy
log: log
panic: action=fatal
END
# Debian's build starts in its debugger. The runner ends, as a fault does, by shutting the CPU down.
printf 'continue\nquit\n' >commands
TERM=vt100 bochs -q -f bochsrc -rc commands >&2 || true
grep -q '3rd .* exception' log || { cat log >&2; exit 1; }
touch output
