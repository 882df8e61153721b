// The run page: opening layers, and storing the options in the query string.
(() => {
  const phoneQuery = matchMedia("(max-width: 48em)");
  phoneQuery.addEventListener("change", () => {
    if (document.getElementById("run-slider")) dash_clientside.set_props("run-narrow", { data: phoneQuery.matches });
  });

  window.dash_clientside = window.dash_clientside || {};
  window.dash_clientside.run = {
    isNarrow: () => phoneQuery.matches,

    // Opens the layer drawer after a click on a per-layer plot, or a selection in the menu.
    openLayer(_cards, _plots, menuValue, run, delta) {
      const { triggered, triggered_id: source } = dash_clientside.callback_context;
      const isFromMenu = source === "run-layer";
      const layer = isFromMenu ? menuValue : dash_clientside.detail.layerAt(triggered[0]?.value);
      if (!layer) return;
      dash_clientside.set_props("detail-request", { data: { run, layer, delta } });
      // Reset the source, so that the same layer can be opened again.
      dash_clientside.set_props(source, isFromMenu ? { value: null, searchValue: "" } : { clickData: null });
    },

    // The options of a card that is not mounted yet keep their values from the URL.
    updateQueryString(_values, _checked, delta, colour, opened, request, previous, defaults, run) {
      const controls = dash_clientside.callback_context.inputs_list.slice(0, 2).flat();
      const controlValues = Object.fromEntries(controls.map(({ id, value }) => [id.option ?? id.toggle, value]));
      const options = { ...previous, ...controlValues, delta, colour, layer: opened ? request.layer : null };
      const changed = Object.entries(options).filter(([key, value]) => value != null && value !== defaults[key]);
      const query = new URLSearchParams(changed).toString();
      if (location.pathname.includes(run)) history.replaceState(history.state, "", location.pathname + (query && `?${query}`));
      return Object.keys(options).some((key) => options[key] !== previous[key]) ? options : dash_clientside.no_update;
    },
  };
})();
