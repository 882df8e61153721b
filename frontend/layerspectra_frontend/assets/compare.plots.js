// The compare page's layer-by-layer plots: fetches them from `pages/compare/layer_plots.py`, renders them and
// links their hover and zoom.
(() => {
  const LEGEND_ROW_HEIGHT = 19; // px
  const getContainer = () => document.getElementById("compare-across-plots");
  const getPlots = () => [...getContainer().querySelectorAll(".js-plotly-plot")];
  const createElement = (tag, props = {}) => Object.assign(document.createElement(tag), props);
  const removeHoverMarks = () => document.querySelectorAll(".compare-mark").forEach((mark) => mark.remove());
  const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

  // After a drag, `event` has keys such as "xaxis.range[0]". After a reset, it has "xaxis.range" or "xaxis.autorange".
  function computeZoom(zoom, layout, event) {
    if (Object.keys(event).some((key) => /\.(range|autorange)$/.test(key))) return {};
    const nextZoom = { ...zoom };
    for (const axis of new Set(Object.keys(event).map((key) => key.match(/^(\w+)\.range\[/)?.[1]))) {
      const range = layout[axis]?.range?.map((bound) => Number(bound.toPrecision(6))).sort((a, b) => a - b);
      if (layout.meta?.[axis] && range[0] < range[1]) nextZoom[layout.meta[axis]] = range;
    }
    return nextZoom;
  }

  // Applies the precision and type of a d3 format. Plotly does not export its own formatter.
  function formatValue(value, numberFormat) {
    const [, precision, type] = numberFormat.match(/\.(\d+)~?(.)$/) ?? [];
    if (type === "%") return `${(100 * value).toFixed(precision)}%`;
    if (type === "f") return value.toFixed(precision);
    if (type === "e") return value.toExponential(precision);
    return String(type ? Number(value.toPrecision(Number(precision) || 1)) : value);
  }

  function addHoverMark(plot, className, left, top, style = {}) {
    const mark = createElement("div", { className: `compare-mark ${className}` });
    Object.assign(mark.style, { left: `${left}px`, top: `${top}px` }, style);
    return plot.appendChild(mark);
  }

  // Draws a crosshair through every panel and marks the nearest layer: of the hovered run in the hovered plot,
  // and of its own run in each other small multiple.
  function showLinkedHover(hoveredPlot, point) {
    const hoveredTrace = hoveredPlot.data[point.curveNumber];
    for (const plot of getPlots()) {
      const { xaxis, _size: area } = plot._fullLayout;
      const hoverX = xaxis.d2p?.(point.x);
      if (!(hoverX >= 0 && hoverX <= area.w)) continue;
      addHoverMark(plot, "crosshair", area.l + hoverX, area.t, { height: `${area.h}px` });
      const traces = plot.data.filter((trace) => trace.meta?.main && (plot !== hoveredPlot || trace.meta.run === hoveredTrace.meta.run));
      const points = traces.flatMap((trace) => trace.x.map((x, index) => ({ trace, index, x: xaxis.d2p(x), layer: trace.customdata[index][0] })));
      const nearest = points.reduce((best, other) => (Math.abs(other.x - hoverX) < Math.abs(best.x - hoverX) ? other : best), points[0]);
      const layer = (plot === hoveredPlot && point.customdata?.[0]) || nearest?.layer;
      for (const { trace, index, x } of points.filter((candidate) => candidate.layer === layer)) {
        const yaxis = plot._fullLayout[trace.yaxis.replace("y", "yaxis")];
        const [value, y] = [trace.y[index], yaxis.d2p(trace.y[index])];
        if (value === null || y < 0 || y > yaxis._length || x < 0 || x > area.w) continue;
        const ring = addHoverMark(plot, x > area.w * 0.7 ? "ring label-left" : "ring", area.l + x, yaxis._offset + y, { color: trace.line.color });
        if (plot === hoveredPlot && trace.yaxis === hoveredTrace.yaxis) continue; // Plotly labels this point
        const text = formatValue(value, trace.meta.format);
        ring.dataset.value = plot === hoveredPlot ? text : `${layer}: ${text}`;
      }
    }
  }

  function createSection({ heading, height, legendEntryCount }) {
    const section = createElement("section", { className: heading ? "" : "full-width" });
    const plot = createElement("div", { className: "plot" });
    plot.style.height = `${height}px`; // fallback for browsers without CSS round()
    plot.style.height = `calc(${height}px + round(up, ${legendEntryCount} / var(--legend-columns), 1) * ${LEGEND_ROW_HEIGHT}px)`;
    if (heading) {
      const swatch = createElement("span", { className: heading.isDashed ? "swatch dashed" : "swatch" });
      swatch.style.background = heading.color;
      section.appendChild(createElement("h3", { className: "wrap" })).append(swatch, heading.title);
    }
    section.append(plot);
    return section;
  }

  function addListeners(plot, { updateView, openLayer }) {
    plot.on("plotly_relayout", (event) => updateView((view) => ({ zoom: computeZoom(view.zoom, plot.layout, event) })));
    plot.on("plotly_restyle", () => {
      const hiddenTraces = plot.data.filter((trace) => trace.visible === "legendonly");
      updateView(() => ({ hidden: [...new Set(hiddenTraces.map((trace) => trace.legendgroup))] }));
    });
    plot.on("plotly_click", ({ points: [point] }) => point.customdata && openLayer(`${point.data.meta.run}:${point.customdata[0]}`));
    plot.on("plotly_unhover", removeHoverMarks);
    plot.on("plotly_hover", ({ points: [point] }) => {
      removeHoverMarks();
      showLinkedHover(plot, point);
    });
  }

  let cachedTraces = {}; // by digest
  let pendingRequest = null;
  let isRendering = false;

  // Renders the plots in the viewport first. The others are skipped if a newer request is pending.
  async function renderResponse(response, { isNarrow, handlers }) {
    const container = getContainer();
    const allTraces = { ...cachedTraces, ...response.traces };
    cachedTraces = Object.fromEntries(response.plots.flatMap((plot) => plot.traces.map((digest) => [digest, allTraces[digest]])));
    const sections = JSON.stringify(response.plots.map((plot) => plot.section));
    if (container.dataset.sections !== sections) {
      getPlots().forEach((plot) => Plotly.purge(plot));
      container.replaceChildren(...response.plots.map((plot) => createSection(plot.section)));
      container.dataset.sections = sections;
    }
    removeHoverMarks();
    const entries = [...container.querySelectorAll("section > .plot")].map((plot, index) => {
      const { top, bottom } = plot.getBoundingClientRect();
      return { plot, isVisible: bottom > 0 && top < innerHeight, ...response.plots[index] };
    });
    for (const { plot, isVisible, layout, traces } of entries.sort((first, second) => second.isVisible - first.isVisible)) {
      if (!isVisible) await sleep(20); // lets input events run
      if (!plot.isConnected || (pendingRequest && !isVisible)) return;
      const isNew = !plot.data;
      const narrowLayout = isNarrow && layout.legend ? { legend: { ...layout.legend, xref: "container", font: { size: 9.5 } } } : {};
      const data = traces.map((digest) => ({ ...cachedTraces[digest] })); // Plotly mutates its traces
      await Plotly.react(plot, data, { ...layout, ...narrowLayout }, { ...response.config, responsive: true });
      if (isNew) addListeners(plot, handlers);
    }
    container.dataset.revisions = response.revisions.join(","); // of the rendered runs, in order
  }

  async function fetchPlots(view) {
    const body = JSON.stringify({ view, cached_digests: Object.keys(cachedTraces) });
    const response = await fetch(site.addPathPrefix("/compare/plots"), { method: "POST", headers: { "Content-Type": "application/json" }, body });
    if (response.ok) return response.json();
    throw new Error(response.status === 422 ? (await response.json()).detail : `The server returned status ${response.status}.`);
  }

  // Sends one request at a time and keeps only the latest pending view, so that a drag does not queue every step.
  async function requestRender(view, isNarrow, handlers) {
    pendingRequest = { view, isNarrow, handlers };
    if (isRendering) return;
    isRendering = true;
    while (pendingRequest) {
      const [request, container] = [pendingRequest, getContainer()];
      let errorMessage = "";
      pendingRequest = null;
      container?.setAttribute("aria-busy", "true");
      try {
        const response = await fetchPlots(request.view);
        while (!window.Plotly && container.isConnected) await sleep(30);
        if (container.isConnected) await renderResponse(response, request);
        if (document.querySelector("#compare-loader > *")) dash_clientside.set_props("compare-loader", { children: null });
      } catch (error) {
        errorMessage = `The plots could not be updated. ${error.message}`;
      }
      if (container?.isConnected) container.previousElementSibling.textContent = errorMessage;
      container?.setAttribute("aria-busy", "false");
    }
    isRendering = false;
  }

  window.comparePlots = { requestRender };
})();
