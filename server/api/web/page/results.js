// Shows the outputs of one run of a model: a plot of each, and a player for audio.

import { formatNumber, Plot } from "./plot.js";

const MAX_SHOWN_VALUES = 6;

function describeRows(rows) {
  if (!rows.length) return "no rows";
  const last = rows.at(-1);
  const count = `${rows.length} ${rows.length === 1 ? "row" : "rows"}`;
  if (last.length > MAX_SHOWN_VALUES) {
    const best = last.reduce((found, value, index) => (value > last[found] ? index : found), 0);
    return `${count}; in the last, #${best} is highest at ${formatNumber(last[best])}`;
  }
  const highest = rows.reduce((most, row) => Math.max(most, ...row), -Infinity);
  return `${count}; highest ${formatNumber(highest)}; last ${last.map(formatNumber).join(", ")}`;
}

// Returns a WAV file of one channel of 32-bit floats.
export function wavOf(parts, sampleRate) {
  const bytes = 4 * parts.reduce((sum, part) => sum + part.length, 0);
  const [floatFormat, oneChannel, frameBytes, bits] = [3, 1, 4, 32];
  const format = [
    Uint32Array.of(16),
    Uint16Array.of(floatFormat, oneChannel),
    Uint32Array.of(sampleRate, frameBytes * sampleRate),
    Uint16Array.of(frameBytes, bits),
  ];
  const head = ["RIFF", Uint32Array.of(36 + bytes), "WAVEfmt ", ...format];
  return new Blob([...head, "data", Uint32Array.of(bytes), ...parts], { type: "audio/wav" });
}

export class Results {
  #plots = new Map();

  // It takes the place of any earlier results in `parent`.
  constructor(parent) {
    for (const link of parent.querySelectorAll("a")) URL.revokeObjectURL(link.href);
    this.element = document.createElement("div");
    this.element.className = "results";
    parent.replaceChildren(this.element);
  }

  #plot(name) {
    if (!this.#plots.has(name)) {
      this.#plots.set(name, new Plot(name));
      this.element.append(this.#plots.get(name).element);
    }
    return this.#plots.get(name);
  }

  showRows(name, rows) {
    // One row of many values reads better as one line.
    const columns = rows.length === 1 ? rows : (rows[0] ?? []).map((_, i) => rows.map((r) => r[i]));
    this.#plot(name).show(columns, describeRows(rows));
  }

  showSamples(samples, seconds) {
    const peak = samples.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    this.#plot("audio").show([samples], `${seconds.toFixed(2)} s; peak ${formatNumber(peak)}`);
  }

  offerFile(blob, name) {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(blob);
    link.download = name;
    link.textContent = `Save ${name}`;
    if (blob.type.startsWith("audio/")) {
      const player = document.createElement("audio");
      Object.assign(player, { controls: true, src: link.href, ariaLabel: "The output audio" });
      this.element.append(player);
    }
    this.element.append(link);
  }
}
