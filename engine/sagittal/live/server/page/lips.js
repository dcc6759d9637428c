// Draws a frontal view of the mouth as a weighted sum of viseme shapes.

import { appendSvgElement, computeOffsets, computePosition, setAttributes } from "./head.js";

// For each viseme: lip aperture, lip width, teeth gap and tongue height, each from 0 to 1.
const SHAPES = {
  sil: [0, 0.72, 0, 0],
  PP: [0, 0.68, 0, 0],
  FF: [0.07, 0.76, 1, 0],
  TH: [0.3, 0.76, 0.4, 1],
  DD: [0.3, 0.8, 0.15, 0.7],
  kk: [0.42, 0.78, 0.3, 0.3],
  CH: [0.42, 0.6, 0, 0],
  SS: [0.28, 0.9, 0, 0],
  nn: [0.36, 0.78, 0.3, 1],
  RR: [0.32, 0.56, 0.2, 0.2],
  aa: [1, 0.8, 1, 0],
  E: [0.62, 0.92, 0.55, 0.3],
  ih: [0.4, 0.96, 0.25, 0.4],
  oh: [0.75, 0.5, 0.9, 0],
  ou: [0.32, 0.3, 0.6, 0],
};
export const VISEMES = Object.keys(SHAPES);
const CLOSED_DISTANCE_MM = 15; // the distance between the generic head's lip sensors at closure
const MAX_APERTURE_MM = 16;

export class LipsView {
  #hello;
  #parts;

  constructor(svg, hello) {
    this.#hello = hello;
    svg.replaceChildren();
    setAttributes(svg, { viewBox: "-40 -21 80 51" });
    const lips = appendSvgElement(svg, "path", { class: "lips" });
    const opening = appendSvgElement(appendSvgElement(svg, "clipPath", { id: "opening" }), "path");
    const inside = appendSvgElement(svg, "g", { "clip-path": "url(#opening)" });
    appendSvgElement(inside, "rect", { class: "throat", x: -40, y: -20, width: 80, height: 52 });
    const tongue = appendSvgElement(inside, "ellipse", { class: "tongue", rx: 15, ry: 8 });
    const lowerTeeth = appendSvgElement(inside, "path", { class: "teeth", d: "M-24 -2Q0 2 24 -2V14H-24Z" });
    appendSvgElement(inside, "path", { class: "teeth", d: "M-26 -2Q0 3.5 26 -2V-14H-26Z" });
    this.#parts = { lips, opening, tongue, lowerTeeth, edge: appendSvgElement(svg, "path", { class: "edge" }) };
    this.draw(null);
  }

  draw(frame) {
    const shape = frame && ("viseme_sil" in frame ? blendVisemes(frame) : this.#estimateShape(frame));
    const [aperture, lipWidth, teethGap, tongueHeight] = shape ?? SHAPES.sil;
    const { lips, opening, tongue, lowerTeeth, edge } = this.#parts;
    const [cornerX, cornerY] = [7 + 22 * lipWidth, 3 * aperture];
    const [top, bottom] = [-6 * aperture ** 0.7, 17 * aperture];
    const thickness = (10 - 4 * lipWidth) * (1 - 0.3 * (frame?.viseme_PP ?? 0));
    const roundness = 0.45 + 0.45 * aperture * (1.3 - lipWidth);
    // A cubic Bézier from the mouth corner at `x` to the one at `-x`, through height `y` at the centre.
    const buildArc = (x, y) =>
      `C${x * roundness} ${(4 * y - cornerY) / 3} ${-x * roundness} ${(4 * y - cornerY) / 3} ${-x} ${cornerY}`;
    const openingPath = `M${cornerX} ${cornerY}${buildArc(cornerX, top)}${buildArc(-cornerX, bottom)}Z`;
    const [outer, peak] = [cornerX + 2.5 + 5 * (1 - lipWidth), top - thickness];
    const upperPath = `C${outer - 3} ${cornerY - 3} 11 ${peak - 1} 4.5 ${peak}Q0 ${peak + 2.4} -4.5 ${peak}`;
    const upperPathEnd = `C-11 ${peak - 1} ${3 - outer} ${cornerY - 3} ${-outer} ${cornerY}`;
    setAttributes(lips, {
      d: `M${outer} ${cornerY}${upperPath}${upperPathEnd}${buildArc(-outer, bottom + 1.25 * thickness)}Z`,
    });
    setAttributes(opening, { d: openingPath });
    setAttributes(edge, { d: openingPath });
    setAttributes(lowerTeeth, { transform: `translate(0 ${1 + 14 * teethGap})` });
    setAttributes(tongue, { cy: 17 - 9 * tongueHeight });
  }

  /** Estimate the aperture and width from the lip sensors, for a `frame` without visemes. */
  #estimateShape(frame) {
    const { ul, ll } = this.#hello.head.sensors;
    if (!ul || !ll || !frame.speech) return SHAPES.sil;
    const offsets = computeOffsets(this.#hello, frame);
    const [upper, lower] = [computePosition(ul, offsets), computePosition(ll, offsets)];
    const aperture = clamp((upper[1] - lower[1] - CLOSED_DISTANCE_MM) / MAX_APERTURE_MM, 0, 1);
    return [aperture, clamp(0.75 - (upper[0] - ul[0] + lower[0] - ll[0]) / 12, 0.3, 1), aperture ** 1.5, 0.2];
  }
}

function blendVisemes(frame) {
  return SHAPES.sil.map((_, index) =>
    VISEMES.reduce((sum, name) => sum + SHAPES[name][index] * frame[`viseme_${name}`], 0),
  );
}

function clamp(value, min, max) {
  return Math.min(Math.max(value, min), max);
}
