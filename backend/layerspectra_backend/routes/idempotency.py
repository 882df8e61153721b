"""The request context of routes that queue jobs: the caller and the idempotency key."""

import json
from hashlib import sha256
from typing import Annotated

from fastapi import Depends, Header, Request

from layerspectra_backend.routes.dependencies import PrincipalDependency
from layerspectra_backend.store.idempotency_keys import RequestContext

IdempotencyKeyHeader = Annotated[
    str | None,
    Header(
        pattern=r"^[ -~]{1,200}$",
        description="Repeating a request with this key returns the first response and queues nothing.",
    ),
]


async def _build_request_context(
    request: Request, principal: PrincipalDependency, idempotency_key: IdempotencyKeyHeader = None
) -> RequestContext:
    body = await request.body()
    try:
        content = json.dumps(json.loads(body), sort_keys=True)  # normalizes whitespace and key order
    except ValueError, RecursionError:
        content = body.hex()
    # The handler's name replaces the path, which may or may not include a proxy's prefix. Digests are stored,
    # so renaming such a handler invalidates its keys.
    fingerprint = [request.scope["endpoint"].__name__, request.path_params, request.url.query, content]
    return RequestContext(
        principal.name, idempotency_key, sha256(json.dumps(fingerprint).encode()).hexdigest()
    )


RequestContextDependency = Annotated[RequestContext, Depends(_build_request_context)]
