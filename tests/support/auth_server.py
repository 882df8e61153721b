"""A server that requires sign-in, with three users. It has no worker, so submitted runs stay queued."""

from contextlib import ExitStack
from secrets import token_hex

import httpx

from layerspectra.client import Client
from layerspectra.schemas.api import SHARE_HEADER
from layerspectra_backend.store import tokens
from tests.support.installation import Installation, open_database
from tests.support.reports import build_report

ORIGIN, PREFIX = "https://lab.example.org", "/spectra"  # never contacted; requests go to loopback
PUBLIC_URL = ORIGIN + PREFIX


class AuthServer(Installation):
    def __init__(self, directory, public_url=None, database_url=None, host="127.0.0.1"):
        super().__init__(directory, database_url=database_url)
        self.environment |= {"LAYERSPECTRA_PUBLIC_URL": public_url or ""}
        self.host, self._stack = host, ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(super().__exit__)
            self.start_server("serve", "--host", self.host)
            self.log_path = self.output_path
            self.database = stack.enter_context(open_database(self.home, self.database_url))
            self.tokens = {
                name: self.create_token(name, name == "admin") for name in ("owner", "other", "admin")
            }
            self.owner, self.other, self.admin = (
                Client(self.url, token=token) for token in self.tokens.values()
            )
            self.http = stack.enter_context(httpx.Client(timeout=120, trust_env=False))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def create_token(self, name=None, admin=False):
        with self.database.begin_write() as session:
            return tokens.create_token(session, name or f"member-{token_hex(4)}", admin)

    def send_request(self, method, path, name=None, link=None, headers=None, **request):
        """Send a request as the member `name`, as a guest with the share token `link`, or anonymously."""
        auth_headers = {"Authorization": f"Bearer {self.tokens[name]}"} if name else {}
        auth_headers |= {SHARE_HEADER: link} if link else {}
        self.http.cookies.clear()
        return self.http.request(method, self.url + path, headers=auth_headers | (headers or {}), **request)

    def sign_in(self, token, next_path="", **request):
        return self.send_request("POST", "/signin", data={"token": token, "next": next_path}, **request)

    def get_cookie_header(self, token):
        return {"Cookie": self.sign_in(token).headers["set-cookie"].partition(";")[0]}

    def create_shared_run(self):
        """Return the ID of a finished run of `owner`, and a share token for it."""
        run = self.owner.send(build_report())
        return run.id, self.owner.share([run.id]).token
