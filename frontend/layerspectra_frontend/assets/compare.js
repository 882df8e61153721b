// State of the compare page: updates the view from the controls, writes it to the URL, and applies the
// component updates that the server sends.
(() => {
  const DEBOUNCE_MS = 350; // idle time after which off-screen content is updated
  const NARROW_SCREEN_QUERY = "(max-width: 62em)";
  const RUN_DEFAULT = "run-default"; // as in `pages/compare/controls.py`
  const setProps = (id, props) => dash_clientside.set_props(id, props);
  const isEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);
  const stringifyId = (id) => (typeof id === "string" ? id : JSON.stringify(id, Object.keys(id).sort()));
  const getElement = (id) => document.getElementById(stringifyId(id));
  const omitKeys = (object, keys) => Object.fromEntries(Object.entries(object).filter(([key]) => !keys.includes(key)));

  let state = {};

  function getTriggers() {
    return dash_clientside.callback_context.triggered.map(({ prop_id: path, value }) => {
      const [id, prop] = [path.slice(0, path.lastIndexOf(".")), path.slice(path.lastIndexOf(".") + 1)];
      return { id: id.startsWith("{") ? JSON.parse(id) : id, prop, value };
    });
  }

  // Serializes the options that differ from `baseView`, which is the saved view or the defaults.
  // `comparison/query_string.py` parses the result.
  function buildQuery(view) {
    const { baseView, initialView, isSaved } = state.page;
    const serializers = {
      colours: (colors) => view.runs.map((run) => colors[run]),
      zoom: (zoom) => Object.entries(zoom).map(([axis, range]) => [axis, ...range].join(":")),
    };
    const hasDefaultColors =
      view.runs.every((run, index) => view.colours[run] === index) && state.selection.seedGroups.every((group) => group.length === 1);
    const isRequired = {
      colours: !isSaved && !hasDefaultColors,
      measures: !isEqual(view.measures, baseView.measures) || (!isSaved && view.track !== baseView.track),
      runs: !isSaved && view.runs.length > 0,
    };
    const encodeValue = (key) => encodeURIComponent(serializers[key]?.(view[key]) ?? view[key] ?? "").replace(/%2C|%3A/g, decodeURIComponent);
    return ["runs", ...Object.keys(omitKeys(initialView, ["runs", "title", "note"]))]
      .filter((key) => isRequired[key] ?? !isEqual(view[key], baseView[key]))
      .map((key) => `${key}=${encodeValue(key)}`)
      .join("&");
  }

  // Updates the controls' visibility and labels. Each `set_props` traverses the page, so only changes are set.
  function syncControls(view) {
    const { deltas, epochs } = state.selection;
    const displayIf = (condition) => ({ display: condition ? "" : "none" });
    const controlProps = {
      "compare-reset-delta": displayIf(view.delta !== null),
      "compare-reset-zoom": displayIf(Object.keys(view.zoom).length),
      "compare-track": displayIf(view.measures.includes("tracks") || (view.each === "diagram" && view.diagram === "tracks")),
      "compare-diagram": displayIf(view.each === "diagram"),
      "compare-heat": displayIf(view.each === "heat"),
      "compare-empty": displayIf(!view.runs.length),
      "compare-body": { hidden: !view.runs.length },
      "compare-restore": { hidden: !state.page.isSaved || !buildQuery(view), href: location.pathname },
    };
    for (const [id, props] of Object.entries(controlProps)) {
      if (!isEqual(state.controlProps[id], props)) setProps(id, props);
    }
    state.controlProps = controlProps;
    getElement("compare-delta-text").value = view.delta ?? (deltas.length > 1 ? "each run's own" : (deltas[0] ?? ""));
    const epochSuffix = view.epoch > epochs ? ", past the last" : ` of ${epochs}`;
    getElement("compare-epoch-text").value = view.epoch ? `${view.epoch}${epochSuffix}` : "final, frozen pass";
  }

  // The last position of the epoch slider selects the frozen pass.
  const getFrozenPassPosition = (view) => Math.max(state.selection.epochs, view.epoch ?? 0) + 1;

  function applySelection(view, selection) {
    state.selection = selection;
    state.frozenPassPosition = getFrozenPassPosition(view);
    setProps("compare-epoch", { max: state.frozenPassPosition, value: view.epoch ?? state.frozenPassPosition });
    const staleKeys = ["cka_rows", "cka_columns"].filter((key) => view[key] && !selection.runs.includes(view[key]));
    for (const key of staleKeys) setProps(`compare-${key}`, { value: null });
    const hidden = view.hidden.filter((run) => selection.runs.includes(run));
    return { runs: selection.runs, colours: selection.colors, hidden, ...Object.fromEntries(staleKeys.map((key) => [key, null])) };
  }

  // Returns the new option, and a zoom without the axes that the option rescales.
  function changeOption(view, key, value) {
    const rescaledAxes = isEqual(view[key], value) ? [] : (state.page.rescaledAxes[key] ?? []);
    return { [key]: value, zoom: omitKeys(view.zoom, rescaledAxes) };
  }

  // Returns the view's properties that one trigger changes.
  function getViewChanges(view, { id, value }) {
    const key = id.replace("compare-", "");
    switch (key) {
      case "selection":
        return applySelection(view, value);
      case "revisions":
        return {};
      case "reset-delta":
        state.resetDeltaIndex = state.deltas.indexOf(state.selection.deltas[0]);
        if (state.resetDeltaIndex >= 0) setProps("compare-delta", { value: state.resetDeltaIndex });
        return { delta: null };
      case "delta":
        if (value === state.resetDeltaIndex) return {}; // the Reset button moved the slider
        state.resetDeltaIndex = null;
        return { delta: state.deltas[value] };
      case "epoch":
        return { epoch: value < state.frozenPassPosition ? value : null };
      case "measures": {
        if (!value.length) {
          setProps(id, { value: view.measures }); // at least one measure is required
          return {};
        }
        const allKeys = [...getElement("compare-options").querySelectorAll("input[type=checkbox]")].map((checkbox) => checkbox.value);
        return { measures: allKeys.filter((measure) => value.includes(measure)) };
      }
      case "track":
        return /^[1-9]\d{0,4}$/.test(value) ? changeOption(view, key, String(value)) : {};
      case "tap":
        return changeOption(view, key, value === RUN_DEFAULT ? null : value);
      case "reset-zoom":
        return { zoom: {} };
      case "detail-request":
        return value ? { layer: `${value.run}:${value.layer}` } : {};
      case "detail-drawer":
        return value ? {} : { layer: null };
      default:
        return changeOption(view, key, value);
    }
  }

  // `reference` has the form RUN:LAYER, and the layer name may contain colons.
  function openLayer(reference) {
    const separatorIndex = reference.indexOf(":");
    const [run, layer] = [reference.slice(0, separatorIndex), reference.slice(separatorIndex + 1)];
    const { delta, split, epoch, tap } = state.view;
    setProps("detail-request", { data: { run, layer, delta, split, epoch, tap } });
  }

  function isInViewport(id) {
    const rect = getElement(id)?.getBoundingClientRect();
    return !rect || (rect.bottom >= 0 && rect.top <= innerHeight);
  }

  // Applies the pending updates in the viewport at once, and the others one at a time after an idle period.
  function flushUpdates(isIdle) {
    clearTimeout(state.flushTimer);
    if (!getElement("compare-body")) return;
    const pending = [...state.pendingUpdates.values()];
    const visible = pending.filter(({ id }) => isInViewport(id));
    for (const { id, props } of visible.length || !isIdle ? visible : pending.slice(0, 1)) {
      state.pendingUpdates.delete(stringifyId(id));
      if (getElement(id)) setProps(id, props);
    }
    if (state.pendingUpdates.size) state.flushTimer = setTimeout(flushUpdates, isIdle ? 30 : DEBOUNCE_MS, true);
  }

  // Redraws the layer plots at once. While a slider moves, the rest of the page is debounced, and for longer
  // if the layer plots are what the user is watching.
  function renderView(isSliderChange) {
    const { view, isNarrow } = state;
    const publishView = () => getElement("compare-body") && setProps("compare-debounced-view", { data: { view, timestamp: performance.now() } });
    clearTimeout(state.debounceTimer);
    document.querySelector(".compare").classList.toggle("empty", !view.runs.length);
    if (!view.runs.length) return;
    const sliderDelay = isInViewport("compare-across-plots") ? 2 * DEBOUNCE_MS : DEBOUNCE_MS / 4;
    state.debounceTimer = setTimeout(publishView, isSliderChange ? sliderDelay : 0);
    const updateView = (getChanges) => setView({ ...state.view, ...getChanges(state.view) });
    comparePlots.requestRender(view, isNarrow, { updateView, openLayer });
  }

  // Writing to `dcc.Location` instead would rebuild the page, and leave stale controls after Back.
  function syncUrl() {
    const query = buildQuery(state.view);
    history.replaceState(history.state, "", location.pathname + (query && `?${query}`));
  }

  function setView(view, hasNewData = false) {
    const changedKeys = Object.keys(view).filter((key) => !isEqual(view[key], state.view[key]));
    state.view = view;
    if (hasNewData || changedKeys.some((key) => key !== "layer")) {
      renderView(!hasNewData && changedKeys.every((key) => ["delta", "epoch"].includes(key)));
    }
    if (!changedKeys.length) return;
    syncUrl();
    syncControls(view);
    setProps("compare-view", { data: view.runs.length ? view : null });
    flushUpdates(false);
  }

  function adaptToScreenWidth() {
    state.isNarrow = matchMedia(NARROW_SCREEN_QUERY).matches;
    getElement("compare-options").open = !state.isNarrow;
    setProps("compare-narrow", { data: state.isNarrow });
    renderView(false);
  }

  window.dash_clientside = window.dash_clientside || {};
  window.dash_clientside.compare = {
    initializePage(page, selection, deltas) {
      clearTimeout(state.flushTimer);
      clearTimeout(state.debounceTimer);
      state = { initialUrl: location.href, page, selection, deltas, view: page.initialView, controlProps: {}, pendingUpdates: new Map() };
      state.frozenPassPosition = getFrozenPassPosition(page.initialView);
      const renderWhenMounted = (remainingAttempts) => {
        if (!getElement("compare-epoch-text")) return remainingAttempts && setTimeout(renderWhenMounted, 20, remainingAttempts - 1);
        adaptToScreenWidth();
        syncControls(state.view);
        if (page.initialView.layer) openLayer(page.initialView.layer);
      };
      setTimeout(renderWhenMounted, 0, 500);
      return matchMedia(NARROW_SCREEN_QUERY).matches;
    },

    handleChange() {
      const triggers = getTriggers();
      if (!state.view || !getElement("compare-body")) return;
      const view = triggers.reduce((current, trigger) => ({ ...current, ...getViewChanges(current, trigger) }), state.view);
      setView(view, triggers.some(({ id }) => id === "compare-revisions"));
    },

    queueUpdates({ cardsRebuilt, updates }) {
      for (const [key, { id }] of state.pendingUpdates) {
        if (cardsRebuilt && typeof id !== "string") state.pendingUpdates.delete(key); // it targets a replaced card
      }
      for (const [id, props] of updates) state.pendingUpdates.set(stringifyId(id), { id, props });
      flushUpdates(false);
    },

    handleLayerSelection() {
      for (const { id, prop, value } of getTriggers().filter((trigger) => trigger.value)) {
        const layer = value.points && dash_clientside.detail.layerAt(value);
        if (!value.points || layer) openLayer(layer ? `${id["compare-plot"]}:${layer}` : value);
        setProps(id, { [prop]: null }); // so that selecting the same layer triggers the callback again
      }
    },
  };

  window.dashMantineFunctions = window.dashMantineFunctions || {};
  window.dashMantineFunctions.getDeltaAtIndex = (index, { deltas }) => deltas[index];
  window.dashMantineFunctions.keepAllOptions = ({ options }) => options; // the server has already filtered them
  // Navigating to the page's initial URL does not rebuild the page, so the URL must be restored to match the view.
  addEventListener("_dashprivate_pushstate", () => {
    if (getElement("compare-body") && location.href === state.initialUrl) setTimeout(syncUrl);
  });
  matchMedia(NARROW_SCREEN_QUERY).addEventListener("change", () => getElement("compare-options") && adaptToScreenWidth());
})();
