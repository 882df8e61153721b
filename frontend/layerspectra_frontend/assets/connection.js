// Shows a banner when the server is unreachable. Otherwise the page would keep showing a run as training.
setInterval(async () => {
  if (document.hidden) return;
  const isOnline = await fetch(site.addPathPrefix("/api/health")).then((response) => response.ok, () => false);
  document.body.classList.toggle("offline", !isOnline);
}, 5000);

// A page that has stopped polling refreshes on focus: its run may have been deleted in another window.
addEventListener("focus", () => {
  if (document.getElementById("page")) dash_clientside.set_props("window-focus", { data: Date.now() });
});
