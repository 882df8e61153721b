"""Ownership checks for the resource that a request's path identifies."""

from sqlalchemy import select

from layerspectra.schemas.api import Principal
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.ownership import require_owner
from layerspectra_backend.store.tables import GroupRow, RunRow, ViewRow

# Path parameter -> (resource type, lookup column, owner column)
OWNER_COLUMNS = {
    "run_id": ("run", RunRow.id, RunRow.owner),
    "key": ("run", RunRow.report_key, RunRow.owner),
    "group_id": ("group", GroupRow.id, GroupRow.owner),
    "token": ("view", ViewRow.token, ViewRow.owner),
}


def require_resource_owner(database: Database, principal: Principal, parameter: str, value: str) -> None:
    """Raise `ForbiddenError` unless `principal` may modify the resource. A missing resource passes."""
    settings = database.settings
    if parameter == "weights_id":
        resource = "upload"
        owners = [weights.owner for weights in settings.model_store.list_weights() if weights.id == value]
    elif parameter == "name":
        resource = "dataset"
        registration = settings.dataset_registry.load_registrations().get(value)
        owners = [registration.owner] if registration and registration.uploaded else []
    else:
        resource, key_column, owner_column = OWNER_COLUMNS[parameter]
        with database.begin_read() as session:
            owners = list(session.scalars(select(owner_column).where(key_column == value)))
    for owner in owners:
        require_owner(principal, resource, owner)
