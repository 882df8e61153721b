"""Requests that are repeated with an idempotency key."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from layerspectra.client import ApiError, Client
from layerspectra.schemas.api import Run
from layerspectra.spec import RunSpec
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store.idempotency_keys import RequestContext
from tests.support.installation import Installation, make_tiny_spec, make_tiny_sweep


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def server(request, tmp_path_factory):
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None
    with Installation(tmp_path_factory.mktemp("keys"), database_url=url) as installation:
        installation.process = installation.start_server("serve")
        yield installation


def test_repeated_request_gets_the_first_response_concurrently_and_after_a_restart(server):
    spec = make_tiny_spec(name="repeated")
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: server.client.submit(spec, key="one"), range(8)))
    server.process.kill()
    server.start_server("serve")
    responses.append(server.client.submit(dict(reversed(spec.items())), key="one"))
    assert responses == server.client.runs(search="repeated") * 9
    result = server.run_command(
        "submit", server.write_spec_file(spec), "--idempotency-key", "one", "--url", server.url
    )
    assert result.stdout.strip() == responses[0].id


def test_key_is_bound_to_its_first_accepted_request(server):
    client = server.client
    with pytest.raises(ApiError, match="Unknown dataset"):
        client.submit(make_tiny_spec(data={"name": "none"}), key="two")
    group = client.submit_group(make_tiny_sweep(), key="two")
    assert (client.submit_group(make_tiny_sweep(), key="two"), client.groups()) == (group, [group])
    for submit_other_request in (
        lambda: client.submit_group(make_tiny_sweep(3), "two"),
        lambda: client.submit(make_tiny_spec(), "two"),
    ):
        with pytest.raises(ApiError, match="used for a different request") as raised:
            submit_other_request()
        assert raised.value.status == 409
    with pytest.raises(ApiError, match="dempotency-key"):
        client.submit(make_tiny_spec(), key="k" * 201)


def test_repeated_retry_does_not_undo_a_later_cancellation(server):
    client = server.client
    run_id = client.cancel(client.submit(make_tiny_spec()).id).id
    first = client.retry(run_id, key="three")
    client.cancel(run_id)
    assert (client.retry(run_id, key="three"), client.run(run_id).status) == (first, "cancelled")


def test_client_repeats_the_request_when_the_response_is_lost(server):
    class LossyTransport(httpx.HTTPTransport):
        lost_count = 0

        def handle_request(self, request):
            response = super().handle_request(request)
            if self.lost_count:
                return response
            self.lost_count += 1
            response.close()
            raise httpx.ReadError("reset")

    with Client(server.url, transport := LossyTransport()) as client:
        run = client.submit(make_tiny_spec(name="lost-response"))
    assert (transport.lost_count, server.client.runs(search="lost-response")) == (1, [run])


def test_keys_are_scoped_to_the_member_who_owns_the_run(any_database):
    def submit_as(name):
        context, spec = RequestContext(name, "key", "digest"), RunSpec(**make_tiny_spec())
        return context.execute_once(
            any_database, Run, lambda: JobQueue(any_database).submit_run(spec, context)
        )

    first, second = submit_as("member-1"), submit_as("member-2")
    assert (first.owner, second.owner, submit_as("member-1")) == ("member-1", "member-2", first)
    assert first.id != second.id
