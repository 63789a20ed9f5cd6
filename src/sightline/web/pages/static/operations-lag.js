// A line chart of each surface's lag. The server stores no history, so it starts at page load.

import { createSvgElement, h, patchChildren } from "./dom.js";
import { formatDuration } from "./format.js";

// The x axis uses the first of these ranges that contains every sample.
const X_RANGES_SECONDS = [30, 60, 120, 300, 600];
// Samples further apart than this are not connected, since the lag between them is unknown.
const MAX_GAP_SECONDS = 45;
const Y_RANGES_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 60, 240, 600, 1200, 3600];
const HEIGHT = 180;
const MARGIN = { left: 56, right: 8, top: 10, bottom: 26 };
const COLOR_COUNT = 6;

export class LagPlot {
  #series = new Map();
  #now = 0;
  #element;

  constructor(element) {
    this.#element = element;
    addEventListener("resize", () => this.#render());
  }

  addSample({ surfaces, now }) {
    this.#now = new Date(now) / 1000;
    const extendSeries = ({ surface, lagSeconds, receiptLagSeconds }) => {
      const points = this.#series.get(surface) ?? [];
      // A change that was queued and indexed between two samples shows only in the receipt lag.
      const hasNewReceipt =
        points.length > 0 && points.at(-1).receiptLagSeconds !== receiptLagSeconds;
      const lag = Math.max(lagSeconds, hasNewReceipt ? receiptLagSeconds : 0);
      const recentPoints = points.filter(({ time }) => time >= this.#now - X_RANGES_SECONDS.at(-1));
      return [surface, [...recentPoints, { time: this.#now, lag, receiptLagSeconds }]];
    };
    this.#series = new Map(surfaces.map(extendSeries));
    this.#render();
  }

  #render() {
    const series = [...this.#series];
    const width = Math.max(this.#element.clientWidth, 200);
    const maxLag = Math.max(0, ...series.flatMap(([, points]) => points.map(({ lag }) => lag)));
    const yRange =
      Y_RANGES_SECONDS.find((seconds) => seconds >= maxLag) ?? Math.ceil(maxLag / 7200) * 7200;
    const minTime = Math.min(...series.map(([, points]) => points[0].time));
    const xRange =
      X_RANGES_SECONDS.find((seconds) => seconds >= this.#now - minTime) ?? X_RANGES_SECONDS.at(-1);
    const scaleX = (age) =>
      width - MARGIN.right - (age / xRange) * (width - MARGIN.left - MARGIN.right);
    const scaleY = (lag) =>
      HEIGHT - MARGIN.bottom - (lag / yRange) * (HEIGHT - MARGIN.bottom - MARGIN.top);

    const renderGridline = (lag) => [
      createSvgElement("line", {
        x1: MARGIN.left,
        x2: scaleX(0),
        y1: scaleY(lag),
        y2: scaleY(lag),
      }),
      createSvgElement(
        "text",
        { x: MARGIN.left - 8, y: scaleY(lag) + 4, "text-anchor": "end" },
        formatDuration(lag),
      ),
    ];
    const renderTimeLabel = (age, anchor, text) =>
      createSvgElement("text", { x: scaleX(age), y: HEIGHT - 6, "text-anchor": anchor }, text);
    const renderSeries = ([surface, points], seriesIndex) => {
      const commands = points.map(({ time, lag }, index) => {
        const isConnected = index > 0 && time - points[index - 1].time <= MAX_GAP_SECONDS;
        return `${isConnected ? "L" : "M"}${scaleX(this.#now - time).toFixed(1)} ${scaleY(lag).toFixed(1)}h0`;
      });
      return createSvgElement(
        "path",
        { d: commands.join(""), class: `series-${seriesIndex % COLOR_COUNT}` },
        createSvgElement("title", {}, surface),
      );
    };
    const renderLegendItem = ([surface, points], seriesIndex) =>
      h(
        `li.series-${seriesIndex % COLOR_COUNT}`,
        {},
        h("span", {}, surface),
        h("span.muted", {}, formatDuration(points.at(-1).lag)),
      );

    patchChildren(
      this.#element,
      h("p.muted", {}, "How long changes waited to be indexed, since this page was opened."),
      createSvgElement(
        "svg",
        {
          width: "100%",
          height: HEIGHT,
          role: "img",
          "aria-label": `Lag, at most ${formatDuration(maxLag)}`,
        },
        [0, yRange / 2, yRange].map(renderGridline),
        renderTimeLabel(xRange, "start", `${formatDuration(xRange)} ago`),
        renderTimeLabel(0, "end", "now"),
        series.map(renderSeries),
      ),
      h("ul.legend", {}, series.map(renderLegendItem)),
    );
  }
}
