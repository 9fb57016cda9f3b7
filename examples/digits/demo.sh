#!/usr/bin/env bash
# demo.sh BIN serves the sample model with the programs in BIN, runs the held-out digits through it,
# and then streams one digit.
set -euo pipefail
export LC_ALL=C

# Paths are relative so that the commands shown are short, and can be pasted.
bin=$(realpath --relative-base . "$1")
here=$(realpath --relative-base . "$(dirname "$0")")
data=$here/data
scratch=$(mktemp -d)

stop_server() {
  if kill "$server" 2>/dev/null; then wait "$server"; fi
}

# Sets `server` to its process id, and `address`.
start_server() {
  touch "$scratch/log"
  "$bin/gruve-server" --models "$here/models" --listen 127.0.0.1:0 2>"$scratch/log" &
  server=$!
  trap 'stop_server || true; rm -rf "$scratch"' EXIT
  local deadline=$((SECONDS + 60))
  until [[ $(<"$scratch/log") =~ listening\ on\ ([0-9.]+:[0-9]+) ]]; do
    if ! kill -0 "$server" 2>/dev/null || ((SECONDS > deadline)); then
      cat "$scratch/log" >&2
      echo "demo: gruve-server did not start" >&2
      exit 1
    fi
    sleep 0.05
  done
  address=${BASH_REMATCH[1]}
}

# From CSV with ten probabilities a frame, prints "DIGIT PROBABILITY" for each frame's best guess.
best_guesses() {
  awk -F, '/^[0-9]/ {
    for (i = 1; i <= NF; i++) {
      digit = count++ % 10
      if (digit == 0 || $i + 0 > best) { best = $i + 0; guess = digit }
      if (digit == 9) print guess, best
    }
  }'
}

show_held_out() {
  "$bin/gruve" infer digits --server "$address" --input "$data/held_out.npy" \
    --output "$scratch/answers.csv"
  # A digit's prediction is the guess after its eighth row.
  best_guesses <"$scratch/answers.csv" | awk 'NR % 8 == 0' |
    paste -d ' ' "$data/held_out_labels.csv" - | awk '
      NF != 3 { unmatched = 1 }
      NR <= 30 { written = written " " $1; read = read " " $2; marks = marks ($1 == $2 ? "  " : " ^") }
      $1 == $2 { right++ }
      END {
        if (unmatched) { print "demo: the answers do not match the labels in number" > "/dev/stderr"; exit 1 }
        printf "  label     %s ...\n  prediction%s ...\n", written, read
        sub(/ +$/, "", marks)
        if (marks != "") print "            " marks
        printf "\n  accuracy: %d of %d (%.1f%%)\n", right, NR, 100 * right / NR
      }'
}

# show_stream CSV
show_stream() {
  "$bin/gruve" stream digits --server "$address" --chunk 1 --input - <"$1" >"$scratch/stream.csv"
  echo "  row  pixels              guess  probability"
  best_guesses <"$scratch/stream.csv" | paste -d ' ' "$1" - | awk -F '[ ,]' '
    NF != 10 { print "demo: row " NR " has no answer of its own" > "/dev/stderr"; exit 1 }
    {
      picture = ""
      for (i = 1; i <= 8; i++) {
        shade = substr(" .:-=+*#@", int($i / 2) + 1, 1)
        picture = picture shade shade
      }
      bar = substr("####################", 1, int(20 * $10 + 0.5))
      printf "  %3d  |%s|  %5d  %5.1f%% %s\n", NR, picture, $9, 100 * $10, bar
    }'
}

start_server
printf '\ngruve-server is serving a small GRU that reads handwritten digits, on %s.\n' "$address"
printf '\nWhole sequences: digits that the model has never seen, in one call.\n\n'
show_held_out
printf '\nA live stream: an 8, sent one row at a time. The server keeps the state between rows.\n\n'
show_stream "$data/eight.csv"
stop_server

cat <<END

The server has stopped. To try it yourself:

  $bin/gruve-server --models $here/models --web-listen 127.0.0.1:8000 &
  $bin/gruve inspect digits
  $bin/gruve infer digits --input $data/two.csv
  $bin/gruve stream digits --input - < $data/five.csv
  curl --data-binary @$data/two.csv http://127.0.0.1:8000/v1/models/digits/infer

Then open http://127.0.0.1:8000/ in a browser, and drop one of those files on the model.
END
