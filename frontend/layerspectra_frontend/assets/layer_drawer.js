window.dash_clientside = window.dash_clientside || {};
window.dash_clientside.detail = {
  stepLayer(_previous, _next, request, neighbors) {
    const isNext = dash_clientside.callback_context.triggered_id === "detail-next";
    const layer = neighbors?.[Number(isNext)];
    if (layer) dash_clientside.set_props("detail-request", { data: { ...request, layer } });
  },

  // Dash drops the custom data of a heat map's cells, so their layer is read from x, the HTML-escaped name.
  layerAt(click) {
    const labeledPoint = click?.points.find((point) => Array.isArray(point.customdata));
    const cell = click?.points.find((point) => point.z !== undefined);
    return labeledPoint?.customdata[0] ?? (cell && new DOMParser().parseFromString(cell.x, "text/html").body.textContent);
  },
};
