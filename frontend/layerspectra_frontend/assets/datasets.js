// Builds the upload URL of an image archive. The name is validated here as well as by the API, because a
// browser reads no response until it has sent the whole file.
document.addEventListener("upload", async (event) => {
  const form = event.target.closest("#data-form");
  if (!form) return;
  event.preventDefault();
  const { file, send, reject } = event.detail;
  const { pattern, rule, replaces } = form.dataset;
  const getInput = (name) => document.getElementById(`data-${name}`);

  function deriveName(fileName) {
    const stem = fileName.replace(/(\.tar)?\.\w+$/i, "");
    const unaccented = stem.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
    return unaccented.replace(/[^\w-]+/g, "-").slice(0, 64).replace(/^[_-]+|-+$/g, "");
  }

  async function isNameInUse(name) {
    const datasets = await fetch(site.addPathPrefix("/api/datasets"))
      .then((response) => response.json())
      .catch(() => []);
    return datasets.some((info) => info.name === name);
  }

  const name = replaces ?? (getInput("name").value.trim() || deriveName(file.name));
  if (!new RegExp(`^${pattern}$`).test(name)) {
    return reject(`Give it a name of ${rule}, starting with a letter or digit.`);
  }
  if (!replaces && (await isNameInUse(name))) {
    return reject(`A dataset named ${name} exists. Give this one another name. An uploaded set can be replaced on its own page.`);
  }
  const query = new URLSearchParams({
    seed: getInput("seed").value || 0,
    ignore_csv: getInput("ignore").checked,
    replace: Boolean(replaces),
  });
  const labelColumn = getInput("column").value.trim();
  if (labelColumn) query.set("label_column", labelColumn);
  send(`${event.target.dataset.path}${name}?${query}`);
});

// Expand the collapsed options if the error refers to one of them.
document.addEventListener("uploaderror", ({ target, detail }) => {
  const options = target.closest("#data-form")?.querySelector("details");
  if (options && /label column|ignore CSV|of labels\. Choose/i.test(detail)) options.open = true;
});
