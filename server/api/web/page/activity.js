// The charts of what the server is doing, from the differences between its reports.

import { formatNumber, Plot } from "./plot.js";

const POINTS = 120;

// Each takes the latest report, and a function that gives the growth of one of the models' counts.
const MEASURES = {
  "Steps a second": (status, grown, seconds) => grown("rows") / seconds,
  "Latency, ms": (status, grown) => (1000 * grown("latency_seconds")) / grown("timed_requests"),
  "Batch size": (status, grown) => grown("rows") / grown("batches"),
  Sessions: (status) => status.sessions,
};

export class Activity {
  #previous = null;
  #charts = Object.entries(MEASURES).map(([title, measure]) => ({
    plot: new Plot(title),
    values: Array(POINTS).fill(NaN),
    measure,
  }));

  constructor(parent) {
    parent.append(...this.#charts.map(({ plot }) => plot.element));
  }

  add(status) {
    const previous = this.#previous;
    this.#previous = status;
    // Counts start again if the server restarts, or a model is unloaded and loaded.
    if (!previous || previous.uptime_seconds >= status.uptime_seconds) return;
    const before = new Map(previous.models.map((model) => [model.name, model]));
    const grown = (count) =>
      status.models.reduce(
        (sum, model) => sum + Math.max(model[count] - (before.get(model.name)?.[count] ?? 0), 0),
        0,
      );
    for (const { plot, values, measure } of this.#charts) {
      values.push(measure(status, grown, status.uptime_seconds - previous.uptime_seconds));
      values.shift();
      plot.show([values], formatNumber(values.at(-1)));
    }
  }
}
