// Touch on a plot scrolls the page and selects layers. It drags only after zoom or pan has been selected.
document.addEventListener(
  "touchstart",
  (event) => {
    const plot = event.target.closest(".js-plotly-plot");
    if (event.target.closest('.modebar-btn[data-attr="dragmode"]')) plot.dataset.dragging = "";
    else if (event.target.closest(".draglayer") && !("dragging" in plot.dataset)) event.stopPropagation();
  },
  { capture: true, passive: true },
);
