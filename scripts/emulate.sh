#!/usr/bin/env bash
# Runs the core's tests on a CPU that Bochs emulates, for instructions that this machine lacks.
# It boots Debian's kernel from a CD image, with no network, and prints the serial port.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cpu=${1:-tigerlake}
filter=${2:-*}
if [[ -n ${GRUVE_BOCHS:-} ]]; then
  display=nogui hidden=fsrm
else
  # Bochs 2.7 gives wrong sizes for the state of these, upon which Linux turns AVX off.
  display=term hidden=fsrm,pku,xsaves,xsavec
fi
work=$root/build-emulate/$cpu
guest=$work/guest

need_packages emulate
if [[ -z ${GRUVE_PROGRAMS:-} ]]; then
  build {tensor,recurrent,graph,import}_test
  programs=("$root"/build/bin/{tensor,recurrent,graph,import}_test)
else
  read -ra programs <<<"$GRUVE_PROGRAMS"
  mapfile -t programs < <(realpath --canonicalize-existing "${programs[@]}")
fi

mkdir -p "$work/cd"
cd "$work"
if [[ ! -f cd/linux ]]; then
  # Installing the kernel would add it to this machine's boot menu.
  apt-get download -qq "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ { print $2 }')"
  dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >linux
  mv linux cd/
  rm linux-image-*.deb
fi

# The guest has each file at the path that it has here.
rm -rf "$guest"
mkdir -p "$guest"/{dev,proc,sys,tmp}
for path in /bin/busybox "${programs[@]}" "$root"/{examples,tests,../shared/{cases,onnx-node-tests}} \
  $(ldd /bin/busybox "${programs[@]}" | grep -o '/\S* (' | tr -d '(' | sort -u); do
  [[ ! -e $path ]] || cp --recursive --dereference --parents "$path" "$guest"
done
cat >"$guest/init" <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
echo The CPU has \$(grep -Eo '(avx|amx)\w*' /proc/cpuinfo)
result=passed
for program in ${programs[*]@Q}; do
  "\$program" --gtest_color=no --gtest_print_time=0 --gtest_filter=${filter@Q} || result=failed
done
echo "The tests \$result on $cpu"
sleep 1; reboot -f
END
chmod +x "$guest/init"
(cd "$guest" && find . | busybox cpio -o -H newc) >cd/initrd 2>/dev/null

cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 cd/
# Linux hangs or crashes on Bochs's newer CPUs with ACPI, with FSRM, or when it patches out its
# retpolines. Its reboot is a triple fault, which ends Bochs.
echo "default linux initrd=initrd console=ttyS0,115200 loglevel=1 cryptomgr.notests acpi=off" \
  "clearcpuid=$hidden spectre_v2=retpoline reboot=triple panic=-1 ${GRUVE_KERNEL_ARGS:-}" \
  >cd/isolinux.cfg
genisoimage -quiet -o cd.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table cd
cat >bochsrc <<END
cpu: model=$cpu, ips=200000000, reset_on_triple_fault=0
megs: 2048
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=cd.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.log
display_library: $display
speaker: enabled=0
log: bochs.log
error: action=ignore
panic: action=fatal
END

: >serial.log
# Debian's Bochs starts in its debugger, which "c" leaves.
TERM=vt100 "${GRUVE_BOCHS:-bochs-bin}" -q -f bochsrc -unlock <<<c >bochs.out 2>&1 &
trap 'kill -KILL $! 2>/dev/null || true' EXIT
tail --follow --lines +1 --pid $! serial.log
grep -q '^The tests passed' serial.log || fail "the tests did not pass; Bochs's logs are in $work"
grep -qF '[       OK ]' serial.log || fail "no test matches \"$filter\""
