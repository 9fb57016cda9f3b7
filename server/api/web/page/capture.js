// Runs on the browser's audio thread, and passes the microphone's samples to the page.

const PACKET_SAMPLES = 1024;

class Capture extends AudioWorkletProcessor {
  #packet = [];

  process([[samples]]) {
    this.#packet.push(...(samples ?? []));
    if (this.#packet.length >= PACKET_SAMPLES) {
      this.port.postMessage(Float32Array.from(this.#packet.splice(0)));
    }
    return true;
  }
}

registerProcessor("capture", Capture);
