// Adds SVG and PNG export to every plot's toolbar. The file name is derived from the surrounding headings.
(() => {
  const MIN_WIDTH = 800; // px; a plot saved on a phone gets a desktop layout
  const slugify = (text) =>
    [...text.normalize("NFKC").toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")].slice(0, 30).join("").replace(/^-|-$/g, "");

  function getFileName(plot) {
    const pageHeading = plot.closest("[role=dialog]")?.querySelector("h2") ?? document.querySelector("h1");
    const card = plot.closest("section, .mantine-Paper-root");
    const hasSeveralPlots = card?.querySelectorAll(".js-plotly-plot").length > 1;
    const titles = [pageHeading?.textContent, card?.querySelector("h2, h3")?.textContent, hasSeveralPlots && plot.layout.yaxis?.title?.text];
    return ["layerspectra", ...new Set(titles.filter(Boolean).map(slugify).filter(Boolean))].join("_");
  }

  const createSaveButton = (format) => ({
    name: format,
    title: `Save as ${format.toUpperCase()}`,
    icon: {
      svg: `<svg viewBox="0 0 30 16" xmlns="http://www.w3.org/2000/svg" class="format-label"><text x="15" y="12.5" text-anchor="middle">${format.toUpperCase()}</text></svg>`,
    },
    click: (plot) =>
      Plotly.downloadImage(plot, {
        format,
        filename: getFileName(plot),
        width: Math.max(plot.clientWidth, MIN_WIDTH),
        height: plot.clientHeight,
        scale: format === "png" ? 3 : 1,
      }),
  });

  // A graph's config is JSON, which cannot contain functions. Dash loads Plotly when the first graph mounts,
  // and a capturing listener runs before the one that draws the graph.
  function configurePlotly() {
    if (!window.Plotly) return;
    Plotly.setPlotConfig({ modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", createSaveButton("svg"), createSaveButton("png")]] });
    document.removeEventListener("load", configurePlotly, true);
  }
  document.addEventListener("load", configurePlotly, true);
  configurePlotly();
})();
