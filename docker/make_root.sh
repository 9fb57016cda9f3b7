#!/usr/bin/env bash
# make_root.sh BUILD OUT fills OUT with the programs of a build folder, and all that they need to run.
set -euo pipefail
build=$1 out=$2

cmake --install "$build" --component programs --strip --prefix "$out/usr" >/dev/null
install /usr/bin/bash "$out/usr/bin"
mkdir -p "$out"/{etc,models,usr/lib,usr/lib64,var/lib/dpkg/status.d}
install -d -m 1777 "$out/tmp"
install -d -o 10001 "$out/state"
ln -s usr/bin usr/lib usr/lib64 "$out"
echo 'gruve:x:10001:10001::/:' >"$out/etc/passwd"
echo 'gruve:x:10001:' >"$out/etc/group"

mapfile -t libraries < <(find "$out/usr" -type f -executable -exec ldd {} + |
  grep -oP '/\S+(?= \(0x)' | sort -u)
for file in "${libraries[@]}" /etc/os-release /etc/ssl/certs/ca-certificates.crt; do
  install -D "$file" "$out$file"
done
# This is where OpenSSL looks for the authorities that sign a managed store's certificate.
mkdir "$out/usr/lib/ssl"
ln -s /etc/ssl/certs/ca-certificates.crt "$out/usr/lib/ssl/cert.pem"

# The licences, and the versions in the place where vulnerability scanners look for them.
for file in "${libraries[@]}"; do
  dpkg-query --search "*/$(basename "$(readlink -f "$file")")" | sed -n '1s/:.*//p'
done | cat - <(printf '%s\n' bash ca-certificates) | sort -u | while read -r package; do
  install -D -m 644 "/usr/share/doc/$package/copyright" "$out/usr/share/doc/$package/copyright"
  dpkg-query --status "$package" >"$out/var/lib/dpkg/status.d/$package"
done
cp -r /usr/share/common-licenses "$out/usr/share"
