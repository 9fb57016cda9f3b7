// Draws rows of numbers on a canvas, under a caption that gives the same news as text.

const COLORS = ["#1f77d0", "#e07b00", "#1a9850", "#d73027", "#8e5bd0", "#8c6d31"];
const LABEL_WIDTH = 46;

export function formatNumber(value) {
  if (!Number.isFinite(value)) return "–";
  return Math.abs(value) >= 1000
    ? Math.round(value).toLocaleString("en")
    : String(Number(value.toPrecision(3)));
}

function rangeOf(columns) {
  let [low, high] = [0, 0];
  for (const column of columns) {
    for (const value of column) {
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  return [low, high > low ? high : 1];
}

// Where many values share a pixel, it draws their range, so that no peak is lost.
function drawLine(context, values, width, yOf) {
  const count = Math.min(values.length, Math.ceil(width));
  let isJoined = false;
  context.beginPath();
  for (let point = 0; point < count; point++) {
    const start = Math.floor((point * values.length) / count);
    const part = values.slice(start, Math.floor(((point + 1) * values.length) / count));
    const finite = part.filter(Number.isFinite);
    const x = count > 1 ? (point * width) / (count - 1) : width / 2;
    for (const pick of finite.length ? [Math.min, Math.max] : []) {
      const y = yOf(finite.reduce((a, b) => pick(a, b)));
      if (!isJoined) context.moveTo(x - 1, y);
      context.lineTo(x, y);
      isJoined = true;
    }
    isJoined = finite.length > 0;
  }
  context.stroke();
}

function drawHeatMap(context, columns, width, height, [low, high]) {
  const across = Math.min(columns[0].length, Math.ceil(width));
  const down = Math.min(columns.length, Math.ceil(height));
  context.fillStyle = COLORS[0];
  for (let y = 0; y < down; y++) {
    const column = columns[Math.floor((y * columns.length) / down)];
    for (let x = 0; x < across; x++) {
      const value = column[Math.floor((x * column.length) / across)];
      context.globalAlpha = Number.isFinite(value) ? (value - low) / (high - low) : 0;
      context.fillRect((x * width) / across, (y * height) / down, width / across, height / down);
    }
  }
}

export class Plot {
  #columns = [];

  constructor(title) {
    this.element = document.querySelector("#chart").content.firstElementChild.cloneNode(true);
    this.element.querySelector(".title").textContent = title;
    this.canvas = this.element.querySelector("canvas");
    this.canvas.setAttribute("aria-label", `A plot of ${title}`);
    new ResizeObserver(() => this.#draw()).observe(this.canvas);
  }

  // Each of `columns` is a series in time. A few are lines, and more are a heat map.
  show(columns, caption) {
    this.#columns = columns;
    this.element.querySelector(".value").textContent = caption;
    this.#draw();
  }

  #draw() {
    const { clientWidth, clientHeight: height } = this.canvas;
    this.canvas.width = clientWidth * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    if (!this.#columns[0]?.length || clientWidth <= LABEL_WIDTH) return;
    const context = this.canvas.getContext("2d");
    const [width, range] = [clientWidth - LABEL_WIDTH, rangeOf(this.#columns)];
    const isHeatMap = this.#columns.length > COLORS.length;
    const [bottom, top] = isHeatMap ? [`#${this.#columns.length - 1}`, "#0"] : range.map(formatNumber);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(LABEL_WIDTH, 0);
    context.fillStyle = getComputedStyle(this.canvas).color;
    context.font = "11px system-ui, sans-serif";
    context.textAlign = "right";
    context.fillText(top, -5, 10, LABEL_WIDTH - 5);
    context.fillText(bottom, -5, height - 2, LABEL_WIDTH - 5);
    context.fillRect(-1, 0, 0.5, height);
    if (isHeatMap) return drawHeatMap(context, this.#columns, width, height, range);

    const yOf = (value) => 2 + ((range[1] - value) / (range[1] - range[0])) * (height - 4);
    Object.assign(context, { lineWidth: 1.5, lineCap: "round", lineJoin: "round" });
    this.#columns.forEach((values, index) => {
      context.strokeStyle = COLORS[index];
      drawLine(context, values, width - 1, yOf);
    });
  }
}
