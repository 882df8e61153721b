// The new-run form: file import, preview debouncing, and the selectors for models and cut points.
(() => {
  const PREVIEW_DELAY = 350; // ms
  const setStore = (id, data) => dash_clientside.set_props(id, { data });
  let previewTimer;

  (window.dash_clientside ??= {}).newRun = {
    // One byte over the limit is enough for the server to reject a file of any size.
    selectFile(_clicks, maxBytes) {
      const input = Object.assign(document.createElement("input"), { type: "file", accept: ".json" });
      input.onchange = () => {
        const [file] = input.files;
        const reader = new FileReader();
        reader.onloadend = () =>
          setStore("new-file", { name: file.name, content: reader.result?.split(",")[1] ?? "", timestamp: Date.now() });
        reader.readAsDataURL(file.slice(0, maxBytes + 1));
      };
      input.click();
    },

    // Debounced, so that typing 224 does not request previews for 2 and 22.
    schedulePreview() {
      clearTimeout(previewTimer);
      previewTimer = setTimeout(() => document.getElementById("preview") && setStore("preview-request", Date.now()), PREVIEW_DELAY);
    },

    addModelOptions(catalog, options) {
      if (!catalog) return [dash_clientside.no_update, "Loading the other models…"];
      const existingNames = new Set(options.map(({ value }) => value));
      const newOptions = catalog.names.filter((name) => !existingNames.has(name)).map((name) => ({ value: name, label: name }));
      return [[...options, ...newOptions], catalog.emptyMessage];
    },
  };

  (window.dashMantineFunctions ??= {}).renderCutPoint = ({ option }) =>
    React.createElement("span", { className: "cut-point" }, option.label, React.createElement("small", null, option.costs));

  // Select the text, so that typing starts a search instead of appending to the current name.
  document.addEventListener("click", ({ target }) => {
    if (target.matches?.(".model-picker input") && target.selectionStart === target.selectionEnd) target.select();
  });
  // The menu opens scrolled to the selected name, which would hide a search's first matches.
  document.addEventListener("input", ({ target }) => {
    if (!target.matches?.(".model-picker input")) return;
    const menu = document.getElementById(target.getAttribute("aria-controls"));
    menu?.querySelector(".mantine-ScrollArea-viewport")?.scrollTo(0, 0);
  });
})();
