// Opens or closes the dialog that is named in the clicked button's ID. See `components/modal.py`.
(window.dash_clientside ??= {}).modal = {
  toggle() {
    const { triggered, triggered_id: button } = dash_clientside.callback_context;
    // Mounting or unmounting a button also triggers the callback, without a click count.
    if (triggered.length === 1 && triggered[0].value) dash_clientside.set_props(button.dialog, { opened: button.opened });
  },
};
