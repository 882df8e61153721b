// Uploads the file that is selected in, or dropped on, a control from `components/upload.py`.
(() => {
  const requests = new WeakMap();
  const getElement = (control, name) => control.querySelector(`.upload-${name}`);
  const reject = (control, message) => {
    getElement(control, "error").textContent = message;
    control.dispatchEvent(new CustomEvent("uploaderror", { detail: message, bubbles: true }));
  };
  const formatMegabytes = (bytes) => (bytes / 1e6).toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });

  function getErrorMessage({ response, status }) {
    const detail = response?.detail ?? `The server rejected the file (status ${status}).`;
    return Array.isArray(detail) ? detail.map((error) => error.msg).join(" ") : detail;
  }

  function send(control, file, path) {
    const request = new XMLHttpRequest(); // fetch does not report an upload's progress
    const [bar, status] = [control.querySelector("progress"), getElement(control, "status")];
    request.upload.onprogress = ({ loaded }) => {
      bar.value = loaded / Math.max(file.size, 1);
      status.textContent = `Sending ${file.name}: ${formatMegabytes(loaded)} of ${formatMegabytes(file.size)} MB`;
    };
    request.upload.onload = () => {
      bar.removeAttribute("value");
      status.textContent = `Checking ${file.name}…`;
      control.dataset.state = "checking";
    };
    request.onload = () => {
      if (request.status >= 300) reject(control, getErrorMessage(request));
      else if (control.isConnected) dash_clientside.set_props(control.dataset.store, { data: request.response });
    };
    request.onerror = () => reject(control, `${file.name} was not sent: it cannot be read, or the connection was lost.`);
    request.onloadend = () => {
      delete control.dataset.state;
      if (request.status === 401) site.handleUnauthorized();
    };
    request.open(control.dataset.method, site.addPathPrefix(path));
    request.responseType = "json";
    request.setRequestHeader("Content-Type", "application/octet-stream");
    [control.dataset.state, bar.value, status.textContent] = ["sending", 0, `Sending ${file.name}`];
    requests.set(control, request);
    request.send(file);
  }

  function handleFiles(control, files) {
    if (control.dataset.state || !files.length) return;
    if (files.length > 1) return reject(control, "Upload one file at a time.");
    const [file, { path, limit, limitText }] = [files[0], control.dataset];
    if (file.size > Number(limit)) return reject(control, `${file.name} is larger than the limit of ${limitText}.`);
    reject(control, "");
    // A page that validates the file first cancels this event, and then calls `send` or `reject` itself.
    const detail = { file, send: (targetPath) => send(control, file, targetPath), reject: (message) => reject(control, message) };
    if (control.dispatchEvent(new CustomEvent("upload", { detail, bubbles: true, cancelable: true })))
      detail.send(path.replace("{name}", encodeURIComponent(file.name)));
  }

  document.addEventListener("click", ({ target }) => {
    const control = target.closest?.(".upload");
    if (!control) return;
    if (target.closest(".upload-cancel")) requests.get(control)?.abort();
    if (!target.closest(".upload-zone")) return;
    const chooser = Object.assign(document.createElement("input"), { type: "file", accept: control.dataset.accept });
    chooser.onchange = () => handleFiles(control, chooser.files);
    chooser.click();
  });

  for (const type of ["dragover", "dragleave", "drop"])
    document.addEventListener(type, (event) => {
      const control = event.target.closest?.(".upload");
      if (!control) return;
      event.preventDefault();
      control.toggleAttribute("data-over", type === "dragover");
      if (type !== "drop") return;
      if ([...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory))
        reject(control, "That is a directory. Upload one file, such as a zip archive of it.");
      else handleFiles(control, event.dataTransfer.files);
    });

  addEventListener("beforeunload", (event) => {
    if (document.querySelector('.upload[data-state="sending"]')) event.preventDefault();
  });
})();
