#!/usr/bin/env bash
# Stands for gruve-server in the manual's examples. It stops the server that has the same address,
# starts the real one in the background, and returns once that listens or has ended.
set -euo pipefail

address=$GRUVE_LISTEN
if [[ $* =~ --listen[\ =]([^ ]+) ]]; then address=${BASH_REMATCH[1]}; fi
record=$DOCS_SERVERS/${address##*:}
if [[ " $* " =~ \ (--help|--version)\  ]]; then exec "$DOCS_BIN/gruve-server" "$@"; fi

# An orphan that has ended can stay a zombie, which still takes signals.
if [[ -f $record.pid ]] && kill "$(<"$record.pid")" 2>/dev/null; then
  while grep -qs "^State:.[RSD]" "/proc/$(<"$record.pid")/status"; do sleep 0.01; done
fi

: >"$record.log"
"$DOCS_BIN/gruve-server" "$@" </dev/null >>"$record.log" 2>&1 &
echo $! >"$record.pid"
until grep -q 'listening on' "$record.log"; do
  if ! kill -0 $! 2>/dev/null; then
    cat "$record.log" >&2
    rm "$record.pid"
    exit 1
  fi
  sleep 0.01
done
