// The page's animated elements. None is an ARIA live region, so screen readers do not announce frames.

import { HeadView, appendSvgElement, setAttributes } from "./head.js";
import { LipsView, VISEMES } from "./lips.js";

const TRACES = { ll_y: "Lower lip", tt_y: "Tongue tip", td_y: "Tongue back", v_y: "Velum" };
const LABELS = {
  "Nasal cavity": [-28, 26],
  "Hard palate": [-30, 14.3],
  Velum: [-66, 9],
  Tongue: [-40, -22],
  Jaw: [-6, -44],
};
const TRACE_MS = 4000;
const $ = (selector) => document.querySelector(selector);

export class Display {
  #hello;
  #views = [];
  #traces = [];
  #history = [];
  #meters = VISEMES.map((name) => {
    const item = $("#visemes").appendChild(document.createElement("li"));
    item.textContent = name;
    return item;
  });

  /** Rebuild the views for the model that `hello` describes, at rest. */
  setModel(hello) {
    this.#hello = hello;
    this.#views = [new HeadView($("#head"), hello), new LipsView($("#lips"), hello)];
    for (const [text, [x, y]] of Object.entries(LABELS))
      appendSvgElement($("#head"), "text", { x, y: -y }).textContent = text;
    this.#history = [];
    $("#model").textContent = hello.model
      ? `Model ${hello.model} · lookahead ${Math.round(hello.lookahead_ms)} ms`
      : "";
    $("#credits").textContent = hello.credits ? `Trained on: ${hello.credits}` : "";
    $("#traces").replaceChildren();
    const labelledChannels = Object.keys(TRACES).filter((name) => hello.channels.includes(name));
    this.#traces = (labelledChannels.length ? labelledChannels : hello.channels.slice(0, 4)).map((name) => {
      const row = $("#traces").appendChild(document.createElement("li"));
      row.append(TRACES[name] ?? name);
      const svg = appendSvgElement(row, "svg", {
        viewBox: `${-TRACE_MS} -3 ${TRACE_MS} 7.5`,
        preserveAspectRatio: "none",
      });
      return [appendSvgElement(svg, "polyline"), hello.channels.indexOf(name)];
    });
  }

  /** `frame` is null for rest. */
  draw(frame) {
    if (!this.#hello) return;
    for (const view of this.#views) view.draw(frame);
    this.#meters.forEach((item, index) => item.style.setProperty("--weight", frame?.[`viseme_${VISEMES[index]}`] ?? 0));
    $("#phone").textContent = frame?.speech && frame.phone !== "sil" ? (frame.ipa ?? frame.phone ?? "") : "";
    $("#head").dataset.time = frame?.time ?? "";
    if (!frame) return;
    $("#no-visemes").hidden = "viseme_sil" in frame;
    if ($("#raw").open) $("#frame").textContent = JSON.stringify(frame).replaceAll(',"', ', "');
    this.#drawTraces(frame);
  }

  #drawTraces(frame) {
    const now = performance.now();
    const { rest, travel } = this.#hello;
    this.#history = [...this.#history.filter(([time]) => time > now - TRACE_MS), [now, frame.values]];
    for (const [line, channel] of this.#traces) {
      const computeY = (values) => (rest[channel] - values[channel]) / (travel[channel] || 1);
      setAttributes(line, { points: this.#history.map(([time, values]) => [time - now, computeY(values)]).join(" ") });
    }
  }
}
