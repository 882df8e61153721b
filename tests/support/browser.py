"""Interacting with a dashboard page, and waiting for its state instead of sleeping."""

from contextlib import suppress

from playwright.sync_api import TimeoutError as PlaywrightTimeoutError

from tests.support.installation import wait_until
from tests.support.page_queries import get_input

TIMEOUT_MILLISECONDS = 90_000
VIEWPORT = {"width": 1400, "height": 900}
# `getLayout` throws for an ID that is not in the layout, and is undefined until the renderer has loaded.
GET_PROPS_SCRIPT = "id => { try { return dash_component_api.getLayout(id).props; } catch { return null; } }"
IS_IDLE_SCRIPT = """() => {
    const state = window.dash_stores?.[0]?.getState();
    return state?.appLifecycle === "HYDRATED" && !state.isLoading;
}"""


def record_console_errors(page, errors):
    """Append the page's console errors and uncaught exceptions to the list `errors`."""
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))


def find_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def select_option(page, label, option):
    """Select `option` in the menu `label`. Retries, because a menu can close while its section expands."""

    def try_selecting():
        get_input(page, label).click()
        with suppress(PlaywrightTimeoutError):
            page.get_by_role("option", name=option, exact=True).click(timeout=3000)
            return True

    wait_until(try_selecting, TIMEOUT_MILLISECONDS / 1000)


def select_file(page, button, file):
    """Click the locator `button`, and pass `file` to the file chooser that it opens."""
    with page.expect_file_chooser() as chooser:
        button.click()
    chooser.value.set_files(file)


def get_props(page, component_id):
    """Return the current props of a Dash component. Fails if the page has no such component."""
    props = page.evaluate(GET_PROPS_SCRIPT, component_id)
    assert props is not None, f"the page has no component with the ID {component_id!r}"
    return props


def wait_for_render(page):
    """Wait until the app has loaded and no callback is pending."""
    page.wait_for_function(IS_IDLE_SCRIPT, timeout=TIMEOUT_MILLISECONDS)


def _wait_for_props(page, component_id, is_expected):
    def has_expected_props():
        props = page.evaluate(GET_PROPS_SCRIPT, component_id)
        return props is not None and is_expected(props)

    wait_until(has_expected_props, TIMEOUT_MILLISECONDS / 1000)


def wait_for_revision(page, store_id, expected_data):
    """Wait until the store `store_id` holds `expected_data`, and the callbacks that depend on it have run."""
    _wait_for_props(page, store_id, lambda props: props.get("data") == expected_data)
    wait_for_render(page)


def wait_for_polling(page, interval_id, *, active):
    """Wait until the `dcc.Interval` has fired and is enabled (`active`), or until it is disabled.

    Fails if the page has no component `interval_id`.
    """
    if active:
        _wait_for_props(
            page, interval_id, lambda props: props.get("n_intervals") and not props.get("disabled")
        )
    else:
        _wait_for_props(page, interval_id, lambda props: props.get("disabled") is True)
        wait_for_render(page)
