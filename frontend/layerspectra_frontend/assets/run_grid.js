// The run grid's cell renderers and selection. React renders user input as text, never as markup.
(() => {
  const createElement = (...args) => React.createElement(...args);
  const setStore = (id, data) => dash_clientside.set_props(id, { data });
  const openActionDialog = (action, runs) => setStore("manage-request", { action, runs, timestamp: Date.now() });

  // The selection is stored by ID outside the grid, so that it survives paging, filtering and live updates.
  let selectedIds = [];
  let lastToggledId = null;
  const readOnlyIds = new Set(); // the runs rendered so far that the principal may not change
  const listeners = new Set();
  const subscribe = (listener) => (listeners.add(listener), () => listeners.delete(listener));
  const useSelection = () => React.useSyncExternalStore(subscribe, () => selectedIds);
  const setSelection = (ids) => {
    selectedIds = ids;
    listeners.forEach((listener) => listener());
  };
  const selectRuns = (ids, isSelected) => {
    setSelection(isSelected ? [...new Set([...selectedIds, ...ids])] : selectedIds.filter((id) => !ids.includes(id)));
    setStore("manage-selected", selectedIds);
  };
  const getPageIds = (api) => {
    const ids = [];
    api.forEachNodeAfterFilterAndSort((node) => ids.push(node.id));
    return ids;
  };
  const toggleRun = (api, id, isRange) => {
    const ids = getPageIds(api);
    const bounds = [ids.indexOf(id), ids.indexOf(isRange && ids.includes(lastToggledId) ? lastToggledId : id)];
    selectRuns(ids.slice(Math.min(...bounds), Math.max(...bounds) + 1), !selectedIds.includes(id));
    lastToggledId = id;
  };
  const createCheckbox = (label, checked, onChange, ref) =>
    createElement("input", { type: "checkbox", "aria-label": label, checked, onChange, ref, tabIndex: -1 });

  const renderers = (window.dashAgGridComponentFunctions ??= {});
  renderers.RunCheckbox = ({ data, api }) => {
    if (data.readOnly) readOnlyIds.add(data.id);
    return createCheckbox(`Select ${data.name}`, useSelection().includes(data.id), (event) =>
      toggleRun(api, data.id, event.nativeEvent.shiftKey));
  };
  renderers.PageCheckbox = ({ api }) => {
    const [ids, setIds] = React.useState(() => getPageIds(api));
    React.useEffect(() => {
      const refreshIds = () => setIds(getPageIds(api));
      api.addEventListener("modelUpdated", refreshIds);
      return () => void (api.isDestroyed() || api.removeEventListener("modelUpdated", refreshIds));
    }, [api]);
    const count = useSelection().filter((id) => ids.includes(id)).length;
    const isAllSelected = count > 0 && count === ids.length;
    return createCheckbox("Select every run on this page", isAllSelected, () => selectRuns(ids, !isAllSelected), (input) => {
      if (input) input.indeterminate = count > 0 && !isAllSelected;
    });
  };
  renderers.RunName = ({ data }) =>
    createElement("div", null,
      createElement("a", { href: site.addPathPrefix(`/runs/${data.id}`), tabIndex: -1 }, data.name),
      data.origin ? createElement("span", { className: "run-tag origin" }, data.origin) : null,
      ...data.tags.map((tag) => createElement("span", { className: "run-tag" }, tag)),
      createElement("small", null, data.summary),
      data.note ? createElement("small", { className: "run-note", title: data.note }, data.note) : null);
  renderers.RunStatus = ({ data }) => {
    const getColor = (shade) => `var(--mantine-color-${data.color}-${shade})`;
    const style = { background: getColor("light"), color: getColor("light-color") };
    return createElement("div", null,
      data.status === "running"
        ? createElement("progress", { value: data.progress, "aria-label": "Progress" })
        : createElement("span", { className: "run-status", style }, data.status),
      createElement("small", { className: "run-activity", title: data.activity }, data.activity));
  };
  renderers.RunEdit = ({ data }) =>
    data.readOnly ? null : createElement("button", { "aria-label": `Edit ${data.name}`, tabIndex: -1, onClick: () => openActionDialog("edit", [data.id]) }, "Edit");

  Object.assign((window.dashAgGridFunctions ??= {}), {
    serializeRow: ({ data }) => JSON.stringify(data),
    keepOrder: () => 0,
    createRunTheme: (theme) =>
      theme.withParams({
        accentColor: "var(--mantine-primary-color-filled)",
        backgroundColor: "transparent",
        borderColor: "var(--mantine-color-default-border)",
        browserColorScheme: "inherit",
        cellHorizontalPadding: 10,
        fontFamily: "inherit",
        foregroundColor: "var(--mantine-color-text)",
        headerBackgroundColor: "transparent",
        headerFontSize: 12,
        headerFontWeight: 600,
        headerHeight: 36,
        headerTextColor: "var(--mantine-color-dimmed)",
        wrapperBorder: false,
        wrapperBorderRadius: 0,
      }),
    sortOnServer: ({ api, source }) => {
      if (source !== "uiColumnSorted") return;
      const sortColumn = api.getColumnState().find((column) => column.sort);
      setStore("runs-sort", { sort: sortColumn.colId, descending: sortColumn.sort === "desc" });
    },
    // Space selects the row. Enter clicks the cell's button, or else opens the run.
    handleCellKey: ({ event, api, data }) => {
      if (event.key !== " " && event.key !== "Enter") return false;
      event.preventDefault();
      if (event.type !== "keydown") return true;
      const findWithin = (ancestor, selector) => event.target.closest(ancestor).querySelector(selector);
      if (event.key === " ") toggleRun(api, data.id, event.shiftKey);
      else (findWithin(".ag-cell", "button") ?? findWithin(".ag-row", "a")).click();
      return true;
    },
    handleHeaderKey: ({ event }) => {
      const checkbox = event.key === " " && event.target.closest(".ag-header-cell").querySelector("input");
      if (!checkbox) return false;
      event.preventDefault();
      checkbox.click();
      return true;
    },
  });

  (window.dash_clientside ??= {}).runGrid = {
    requestAction(_clicks, ids) {
      const { triggered, triggered_id: button } = dash_clientside.callback_context;
      if (triggered.length === 1 && triggered[0].value) openActionDialog(button.manage, button.run ? [button.run] : ids);
    },

    renderSelection(ids) {
      setSelection(ids);
      const isForbidden = ids.length > 0 && ids.every((id) => readOnlyIds.has(id));
      const reason = isForbidden ? "Only a run's owner or an admin can change it." : "";
      const disabledFlags = dash_clientside.callback_context.outputs_list.slice(4).map(() => isForbidden);
      return [ids.length ? `${ids.length} selected` : "None selected", !ids.length, ids.length !== 1, reason, ...disabledFlags];
    },
  };
})();
