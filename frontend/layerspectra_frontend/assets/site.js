// The path prefix and the guest's share token. `request_context.py` is the server's counterpart.
(() => {
  const SHARE_HEADER = "X-Share-Token";
  const prefix = JSON.parse(document.getElementById("_dash-config").textContent).requests_pathname_prefix.slice(0, -1);
  const addPathPrefix = (path) => (path.startsWith("/") ? prefix + path : path);
  const getPath = () => (`${location.pathname}/`.startsWith(`${prefix}/`) ? location.pathname.slice(prefix.length) || "/" : location.pathname);
  const getShareToken = () => getPath().match(/^\/v\/([\w-]+)(\/|$)/)?.[1];
  const getSignInUrl = () => addPathPrefix(`/signin?${new URLSearchParams({ next: location.pathname + location.search })}`);

  // After a 401, the session has expired or the link was revoked. Reloading a link's page displays the reason,
  // unless no request ever succeeded (e.g. a proxy drops the header), in which case it would reload forever.
  let [isUnauthorized, wasAuthorized] = [false, false];
  function handleUnauthorized() {
    if (!isUnauthorized) getShareToken() && wasAuthorized ? location.reload() : location.replace(getSignInUrl());
    isUnauthorized = true;
  }

  // Dash cannot add a header to all its requests. After a 401 they stay pending, so that no error is displayed.
  const nativeFetch = window.fetch;
  const pendingForever = new Promise(() => {});
  window.fetch = async (resource, options = {}) => {
    if (isUnauthorized) return pendingForever;
    const request = new Request(resource, options);
    if (getShareToken() && new URL(request.url).origin === location.origin) request.headers.set(SHARE_HEADER, getShareToken());
    const response = await nativeFetch(request);
    if (response.status === 401) handleUnauthorized();
    else wasAuthorized = true;
    return isUnauthorized ? pendingForever : response;
  };

  // A plain link can neither send a guest's header nor display progress and errors.
  async function downloadFile(button) {
    const { file, name, errorId } = button.dataset;
    const showError = (children) => dash_clientside.set_props(errorId ?? "error-banner", { children, hide: !children });
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    if (errorId) showError("");
    try {
      const response = await fetch(file);
      if (!response.ok) return showError(`${name} could not be fetched. ${(await response.json()).detail}`);
      const href = URL.createObjectURL(await response.blob());
      Object.assign(document.createElement("a"), { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch {
      showError(`${name} could not be fetched.`);
    } finally {
      button.ariaBusy = "false";
    }
  }

  document.addEventListener("click", ({ target }) => {
    if (target.closest?.("#sign-in")) target.closest("#sign-in").href = getSignInUrl();
    if (target.closest?.("[data-file]")) downloadFile(target.closest("[data-file]"));
  });

  window.site = { addPathPrefix, getPath, handleUnauthorized };
})();
