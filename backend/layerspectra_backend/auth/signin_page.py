"""The sign-in page and error pages. They are standalone HTML, because the dashboard requires sign-in."""

from html import escape
from string import Template

from starlette.responses import HTMLResponse

PAGE_TEMPLATE = Template("""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>$title · LayerSpectra</title>
<link rel="icon" href="$prefix/assets/logo.svg">
<script>
try { document.documentElement.dataset.scheme = localStorage.getItem("mantine-color-scheme-value"); }
catch { /* storage is blocked */ }
</script>
<style>
:root { color-scheme: light dark; }
:root[data-scheme="light"] { color-scheme: light; }
:root[data-scheme="dark"] { color-scheme: dark; }
* { box-sizing: border-box; margin: 0; }
body {
  display: grid; place-content: center; grid-template-columns: minmax(0, 400px); gap: 20px;
  min-height: 90vh; padding: 16px; background: light-dark(#f6f7f9, #14161a);
  color: light-dark(#212529, #e4e7eb);
  font: 15px/1.5 Inter, system-ui, -apple-system, "Segoe UI", Roboto, sans-serif;
}
header { display: flex; gap: 10px; align-items: center; justify-content: center; }
header b { font-size: 20px; font-weight: 650; }
main, form { display: grid; gap: 16px; }
main {
  overflow-wrap: anywhere; padding: 28px; border-radius: 12px; background: light-dark(#fff, #1c1f24);
  border: 1px solid light-dark(#dee2e6, #3d434c);
}
h1 { font-size: 22px; font-weight: 650; line-height: 1.2; }
label { display: grid; gap: 6px; font-size: 14px; font-weight: 600; }
input, button { width: 100%; height: 42px; padding: 0 12px; border-radius: 8px; font: inherit; }
input {
  font-size: 16px; color: inherit; background: light-dark(#fff, #262a30);
  border: 1px solid light-dark(#868e96, #7b8490);
}
button { border: 0; background: #0072b2; color: #fff; font-weight: 600; cursor: pointer; }
button:hover { background: #00659f; }
:focus-visible { outline: 2px solid light-dark(#0072b2, #70b2de); outline-offset: 1px; }
small { font-size: 13px; color: light-dark(#5f6773, #a3abb5); }
a { color: light-dark(#0072b2, #70b2de); }
code { font-size: 12px; white-space: nowrap; }
[role="alert"] {
  padding: 10px 12px; border-radius: 8px; font-size: 14px;
  background: light-dark(#fff0f0, #46262a); color: light-dark(#a51d1d, #ffc9c9);
}
</style>
</head>
<body>
<header><img src="$prefix/assets/logo.svg" alt="" width="28" height="28"><b>LayerSpectra</b></header>
<main>
<h1>$title</h1>
$content
</main>
</body>
</html>
""")
FORM_TEMPLATE = Template("""<form method="post" action="$prefix/signin">
$alert
<input type="hidden" name="next" value="$next">
<label>Access token
<input type="password" name="token" autocomplete="current-password" required autofocus></label>
<button>Sign in</button>
<small>No token? The server's admin creates one with
<code>layerspectra tokens create NAME</code>.</small>
</form>""")


def render_form(prefix: str, error_message: str = "", status: int = 200, next_path: str = "") -> HTMLResponse:
    alert = error_message and f'<p role="alert">{escape(error_message)}</p>'
    form = FORM_TEMPLATE.substitute(prefix=prefix, alert=alert, next=escape(next_path))
    return HTMLResponse(PAGE_TEMPLATE.substitute(prefix=prefix, title="Sign in", content=form), status)


def render_notice(
    prefix: str, title: str, message: str, status: int, link_url: str | None = None
) -> HTMLResponse:
    """Render a message without the form, and optionally a link to `link_url`."""
    content = f"<p>{escape(message)}</p>"
    if link_url:
        content += f'<p>Go to <a href="{escape(link_url)}">{escape(link_url)}</a></p>'
    return HTMLResponse(PAGE_TEMPLATE.substitute(prefix=prefix, title=escape(title), content=content), status)
