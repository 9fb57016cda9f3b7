// Streams the microphone through a model.

import { openStream } from "./api.js";
import { wavOf } from "./results.js";

const MAX_SAMPLE_RATE = 48000;
// The page keeps all the outputs, to plot and play them.
const MAX_SECONDS = 120;
const DRAW_MILLISECONDS = 200;

// The outputs so far.
class Recording {
  audio = [];
  #rows = new Map();

  constructor(results, sampleRate) {
    Object.assign(this, { results, sampleRate });
  }

  add(outputs) {
    for (const [name, entries] of Object.entries(outputs)) {
      if (!this.#rows.has(name)) this.#rows.set(name, []);
      this.#rows.get(name).push(...entries.map((entry) => [entry].flat(Infinity)));
    }
  }

  draw() {
    if (this.audio.length) {
      // The two extremes of each packet are enough for a plot.
      const extremes = this.audio.flatMap((part) => [Math.min(...part), Math.max(...part)]);
      const count = this.audio.reduce((sum, part) => sum + part.length, 0);
      this.results.showSamples(extremes, count / this.sampleRate);
    }
    for (const [name, rows] of this.#rows) this.results.showRows(name, rows);
  }
}

async function openAudioContext() {
  const context = new AudioContext();
  if (context.sampleRate <= MAX_SAMPLE_RATE) return context;
  await context.close();
  return new AudioContext({ sampleRate: MAX_SAMPLE_RATE });
}

// Resolves when the server has given the last answer.
function exchange(model, port, recording, stopping) {
  const socket = openStream(model.name, { encoding: "f32", sample_rate: recording.sampleRate });
  let problem = "the connection to the server failed";
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string") return recording.audio.push(new Float32Array(data));
    const message = JSON.parse(data);
    problem = message.error ?? problem;
    recording.add(message.outputs ?? {});
  };
  socket.onopen = () => {
    const finish = () => {
      port.onmessage = null;
      socket.send(JSON.stringify({ finish: true }));
    };
    port.onmessage = ({ data }) => socket.send(data);
    const limit = new Promise((resolve) => setTimeout(resolve, 1000 * MAX_SECONDS));
    Promise.race([stopping, limit]).then(finish);
  };
  return new Promise((resolve, reject) => {
    socket.onclose = ({ code }) => (code === 1000 ? resolve() : reject(new Error(problem)));
  });
}

// Listens until the promise `stopping` resolves.
export async function runMicrophone(model, results, stopping) {
  if (!navigator.mediaDevices) {
    throw new Error("a browser gives the microphone only to a page on localhost or with TLS");
  }
  // The browser's own processing would hide what the model does.
  const raw = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: raw });
  const context = await openAudioContext();
  const recording = new Recording(results, context.sampleRate);
  const drawing = setInterval(() => recording.draw(), DRAW_MILLISECONDS);
  try {
    await context.audioWorklet.addModule("capture.js");
    const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    const capture = new AudioWorkletNode(context, "capture", mono);
    context.createMediaStreamSource(microphone).connect(capture);
    await exchange(model, capture.port, recording, stopping);
  } finally {
    clearInterval(drawing);
    for (const track of microphone.getTracks()) track.stop();
    await context.close();
    recording.draw();
  }
  if (recording.audio.length) {
    results.offerFile(wavOf(recording.audio, recording.sampleRate), "audio.wav");
  }
}
