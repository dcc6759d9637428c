// Draws the midsagittal view of any model from `hello.head`. index.d.ts documents `HeadView`.

const FILLS = {
  tongue: "var(--tongue, #e2707f)",
  velum: "var(--velum, #d98fa6)",
  "upper tooth": "var(--tooth, #fffdf7)",
  "lower tooth": "var(--tooth, #fffdf7)",
};
const SKIN = "var(--skin, #f0c9b0)";
const PAINT_ORDER = ["tongue", "skull", "jaw", "upper", "velum", "lower tooth", "upper tooth"];
const LIP_SENSORS = { upper: "ul", jaw: "ll" };
let viewCount = 0;

/** Append an SVG element named `tag` to `parent`, and return it. */
export function appendSvgElement(parent, tag, attributes = {}) {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  return setAttributes(element, attributes);
}

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Return the [x, y] of a point of `hello.head`, given each channel's offset from rest in `offsets`. */
export function computePosition([x, y, ...coefficients], offsets) {
  return coefficients.reduce(
    ([x, y], [channel, dx, dy]) => [x + dx * offsets[channel], y + dy * offsets[channel]],
    [x, y],
  );
}

/** Return each channel's offset from `rest` in `frame`, in mm. All are 0 if `frame` is null. */
export function computeOffsets({ rest }, frame) {
  return rest.map((value, channel) => (frame ? frame.values[channel] - value : 0));
}

export class HeadView {
  #hello;
  #outlines = [];
  #markers = [];

  constructor(svg, hello) {
    const { view, roof, outlines, sensors } = hello.head;
    const [left, bottom, right, top] = view;
    const id = `sagittal-head-${viewCount++}`;
    this.#hello = hello;
    svg.replaceChildren();
    setAttributes(svg, { viewBox: `${left} ${-top} ${right - left} ${top - bottom}` });
    const drawing = appendSvgElement(svg, "g", {
      transform: "scale(1 -1)",
      "stroke-width": 0.35,
      "stroke-linejoin": "round",
    });
    const clipPolygon = [[left, bottom], [left, roof[0][1]], ...roof, [right, roof.at(-1)[1]], [right, bottom]];
    appendSvgElement(appendSvgElement(drawing, "clipPath", { id: `${id}-roof` }), "polygon", {
      points: clipPolygon.join(" "),
    });

    for (const name of Object.keys(outlines).sort((a, b) => PAINT_ORDER.indexOf(a) - PAINT_ORDER.indexOf(b))) {
      let fill = FILLS[name] ?? SKIN;
      if (LIP_SENSORS[name] in sensors) {
        // The outlines do not mark the lips, so a gradient in the lip colour follows each lip's sensor.
        const gradient = appendSvgElement(drawing, "radialGradient", {
          id: `${id}-${name}`,
          gradientUnits: "userSpaceOnUse",
          r: 13,
        });
        appendSvgElement(gradient, "stop", { offset: 0.35, style: "stop-color: var(--lip, #d9666f)" });
        appendSvgElement(gradient, "stop", { offset: 1, style: `stop-color: ${SKIN}` });
        const [x, y, ...coefficients] = sensors[LIP_SENSORS[name]];
        this.#markers.push([gradient, [x + 3, y + (name === "upper" ? -6 : 6), ...coefficients]]);
        fill = `url(#${id}-${name})`;
      }
      const path = appendSvgElement(drawing, "path", {
        "data-part": name,
        style: `fill: ${fill}; stroke: var(--outline, #6b3f3a)`,
      });
      if (name === "tongue") setAttributes(path, { "clip-path": `url(#${id}-roof)` });
      this.#outlines.push([path, outlines[name]]);
    }
    for (const [name, point] of Object.entries(sensors)) {
      const style = "fill: var(--sensor, #1b2a4a); stroke: #fff";
      this.#markers.push([appendSvgElement(drawing, "circle", { "data-sensor": name, r: 1.1, style }), point]);
    }
    this.draw(null);
  }

  draw(frame) {
    const offsets = computeOffsets(this.#hello, frame);
    for (const [path, points] of this.#outlines)
      setAttributes(path, { d: buildClosedPath(points.map((point) => computePosition(point, offsets))) });
    for (const [marker, point] of this.#markers) {
      const [cx, cy] = computePosition(point, offsets);
      setAttributes(marker, { cx, cy });
    }
  }
}

/** Return the SVG path of the closed Catmull-Rom spline through `points`. */
function buildClosedPath(points) {
  const getPoint = (index) => points.at(index % points.length);
  const getControlPoint = (index, direction) =>
    getPoint(index).map(
      (value, axis) => value + (direction * (getPoint(index + 1)[axis] - getPoint(index - 1)[axis])) / 6,
    );
  const segments = points.map((_, index) => [
    getControlPoint(index, 1),
    getControlPoint(index + 1, -1),
    getPoint(index + 1),
  ]);
  return `M${points[0]}C${segments.flat(2).map((value) => value.toFixed(2))}Z`;
}
