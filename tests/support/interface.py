"""Describes the public interface as JSON-compatible data, so that two releases can be compared."""

import inspect

from sqlalchemy import create_engine
from sqlalchemy import inspect as inspect_database
from typer.main import get_command


def describe_parameters(function):
    """Return `[name, kind, repr of the default or None]` for each parameter."""
    return [
        [name, parameter.kind.name, describe_default(parameter.default)]
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def describe_default(default):
    if default is inspect.Parameter.empty:
        return None
    return "<function>" if inspect.isfunction(default) else repr(default)


def describe_commands(app):
    """Map each command to its options with their environment variables, and its positional argument count."""

    def walk_commands(path, command):
        options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
        flags = {flag: option.envvar for option in options for flag in (*option.opts, *option.secondary_opts)}
        yield " ".join(path), {"options": flags, "argument_count": len(command.params) - len(options)}
        for name, subcommand in getattr(command, "commands", {}).items():
            yield from walk_commands([*path, name], subcommand)

    return dict(walk_commands(["layerspectra"], get_command(app)))


def find_references(schema):
    """Return the names of the component schemas that a JSON schema refers to directly."""
    if isinstance(schema, dict):
        if "$ref" in schema:
            return [schema["$ref"].rpartition("/")[2]]
        schema = list(schema.values())
    return [name for part in schema for name in find_references(part)] if isinstance(schema, list) else []


def describe_api(openapi):
    """Reduce an OpenAPI document to its routes, parameters, status codes and JSON keys."""
    routes = {
        f"{method.upper()} {path}": {
            "parameters": [parameter["name"] for parameter in operation.get("parameters", [])],
            "bodies": {"request": find_references(operation.get("requestBody", {}))}
            | {status: find_references(response) for status, response in operation["responses"].items()},
        }
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    }
    schemas = {
        name: {key: find_references(value) for key, value in schema.get("properties", {}).items()}
        for name, schema in openapi["components"]["schemas"].items()
    }
    return {"routes": routes, "schemas": schemas}


def describe_tables(sqlite_path):
    engine = create_engine(f"sqlite:///{sqlite_path}")
    try:
        inspector = inspect_database(engine)
        return {
            table: [column["name"] for column in inspector.get_columns(table)]
            for table in inspector.get_table_names()
        }
    finally:
        engine.dispose()
