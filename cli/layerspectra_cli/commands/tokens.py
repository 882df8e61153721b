"""Commands that manage access tokens. They use the database directly, so they need no server or token."""

from typing import Annotated

import typer

from layerspectra_cli.output import console
lazy from layerspectra_backend.store import tokens, views
lazy from layerspectra_cli.local_client import open_database_with_notice

TokenNameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="The user name, which is recorded as the owner of runs.")
]


def create_token(
    name: TokenNameArgument,
    admin: Annotated[
        bool | None,
        typer.Option(
            "--admin/--member",
            help="An admin may change everyone's runs. Default: a member, or the replaced token's role.",
        ),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Revoke this name's token and sessions. It keeps its runs.")
    ] = False,
) -> None:
    """Create an access token and print it. It cannot be shown again."""
    with (database := open_database_with_notice()).begin_write() as session:
        is_first = not tokens.has_tokens(session)
        token = tokens.create_token(session, name, admin, replace)
        principal = tokens.authenticate_token(session, token)
    assert principal
    console.print_status(
        f"Created a token for {principal.name} ({principal.role}) in the database {database.display_name}.\n"
        "Copy it now: it cannot be shown again. Paste it into the sign-in page, or set LAYERSPECTRA_TOKEN."
    )
    if is_first:
        console.print_status(
            "From now on everyone must sign in, on this machine too, and on a server that is running. To go "
            "back, revoke every token and restart the server."
        )
    console.write_stdout(token)


def list_tokens() -> None:
    """List the token names and roles."""
    with open_database_with_notice().begin_read() as session:
        rows = [
            [row.name, row.principal.role, f"{row.created_at:%Y-%m-%d}"]
            for row in tokens.list_tokens(session)
        ]
    if not rows:
        console.print_status(
            "There are no tokens. `layerspectra tokens create NAME --admin` makes the first."
        )
    console.print_table(["Name", "Role", "Created"], rows)


def revoke_token(name: TokenNameArgument) -> None:
    """Revoke a token and its browser sessions immediately. Its runs and links are kept."""
    with open_database_with_notice().begin_write() as session:
        tokens.revoke_token(session, name)
        view_count, has_other_tokens = views.count_views(session, name), tokens.has_tokens(session)
    console.print_status(f"Revoked the token of {name}.")
    if not has_other_tokens:
        console.print_status(
            "That was the last token. A running server still requires one. After a restart on loopback, "
            "without LAYERSPECTRA_PUBLIC_URL, sign-in is off and every user is an admin."
        )
    if view_count:
        console.print_status(
            f"The links that they shared ({view_count:,}) still work. An admin can revoke those on /views."
        )
