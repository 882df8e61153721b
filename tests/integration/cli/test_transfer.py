"""The export and import commands."""

from typer.testing import CliRunner

from layerspectra.schemas.view import View
from layerspectra_backend.store import external_runs, tokens, views
from layerspectra_cli.main import app
from tests.support.installation import open_database, query_column
from tests.support.reports import build_report


def test_export_does_not_overwrite_and_import_skips_existing_runs(installation, database):
    with database.begin_write() as session:
        run_id = external_runs.store_report(session, build_report()).id
    assert (
        "Exported 1 run, 0 groups and 0 views"
        in installation.run_command("export", "runs.zip", run_id).stderr
    )
    for arguments, message in ((["runs.zip"], "--replace"), ([run_id, "runs.zip"], "file to write first")):
        result = installation.run_command("export", *arguments)
        assert (result.returncode, message in result.stderr) == (1, True)
    reimport = installation.run_command("import", "runs.zip")
    assert (reimport.returncode, reimport.stdout, "left unchanged: 1 run" in reimport.stderr) == (0, "", True)


def invoke_cli(database, *arguments, **variables):
    variables["LAYERSPECTRA_HOME"] = str(database.settings.home)
    return CliRunner().invoke(app, list(map(str, arguments)), env=variables)


def test_import_assigns_only_unowned_runs_to_an_existing_token_name(database, tmp_path):
    with database.begin_write() as session:
        unowned, owned = (
            external_runs.store_report(session, build_report()),
            external_runs.store_report(session, build_report()),
        )
        owned.owner = "member-2"
        views.create_view(session, View(runs=[unowned.id]))
    invoke_cli(database, "export", file := tmp_path / "runs.zip")
    with open_database(tmp_path / "target") as target:
        with target.begin_write() as session:
            tokens.create_token(session, "member-1")
        assert invoke_cli(target, "import", file, "--owner", "membr-1").exit_code == 1
        assert query_column(target, "SELECT id FROM runs") == []
        output = invoke_cli(target, "import", file).stderr
        assert ("Without an owner: 1 run" in output, "--owner NAME" in output) == (True, True)
        assert "Owned by member-1: 1 run" in invoke_cli(target, "import", file, "--owner", "member-1").stderr
        assert query_column(target, "SELECT owner FROM runs ORDER BY owner") == ["member-1", "member-2"]
        assert query_column(target, "SELECT owner FROM views") == ["member-1"]


def test_import_rejects_other_files_with_a_clear_message(database, tmp_path):
    for name, message in (("spec.json", "take a spec"), ("runs.zip", "the format is unknown")):
        (tmp_path / name).write_text("{}")
        output = " ".join(invoke_cli(database, "import", tmp_path / name).stderr.split())
        assert (message in output, "ReadError" in output) == (True, False)


def test_local_commands_name_the_database_when_a_server_url_is_set(database, tmp_path):
    for command in (["runs"], ["show", "absent"], ["export", tmp_path / "runs.zip"]):
        assert (
            database.display_name
            in invoke_cli(database, *command, LAYERSPECTRA_URL="http://lab.invalid").stderr
        )
    assert database.display_name not in invoke_cli(database, "runs", LAYERSPECTRA_URL="").stderr
