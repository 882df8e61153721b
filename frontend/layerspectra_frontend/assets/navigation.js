// Lets a page store its state in the URL without being rebuilt by the router.
(() => {
  // Dash does not observe `replaceState`, so it would ignore a link back to the URL that it last rendered.
  let replacedUrl = null;
  for (const eventType of ["_dashprivate_pushstate", "popstate"]) {
    window.addEventListener(eventType, () => {
      if (replacedUrl?.pathname === location.pathname && replacedUrl.search !== location.search) location.reload();
      replacedUrl = null;
    });
  }

  (window.dash_clientside ??= {}).navigation = {
    replacePath(path) {
      if (path.split("?")[0] !== site.getPath().replace(/^\/runs\/?$/, "/")) return; // the user has left the page
      history.replaceState(history.state, "", site.addPathPrefix(path));
      replacedUrl = new URL(location);
    },
  };
})();
