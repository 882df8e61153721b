"""The command that reports this machine's devices and tests each one."""

from typing import Annotated

import typer

from layerspectra_cli.output import console
lazy from layerspectra.sdk import doctor

TABLE_HEADERS = ("Check", "Against", "Error", "Limit", "Result", "Largest at")


def run_doctor(
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", help="cpu, mps or cuda:N; may be repeated. Default: every GPU and the CPU."),
    ] = None,
) -> None:
    """Report the devices, driver and precision, and check each device's measures against the CPU's."""
    device_names = doctor.resolve_device_names(devices or ())
    for name, value in doctor.describe_environment().items():
        console.write_stdout(f"{name}: {value}")
    failures = [f"{name}: {failure}" for name in device_names for failure in _check_device(name)]
    if failures:
        console.exit_with_error("\n".join(["The following checks failed.", *failures]))
    console.print_lines([f"All checks passed on {', '.join(device_names)}."])


def _check_device(device_name: str) -> list[str]:
    """Print one device's checks, and return a description of each failure."""
    checks, failures = [], []
    try:
        console.print_lines([f"{device_name}: {doctor.describe_hardware(device_name)}"])
        for check in doctor.run_device_checks(device_name):
            checks.append(check)  # the checks before an exception are still printed
    except Exception as error:  # a driver can raise any type, and the other devices must still be checked
        failures.append(f"{type(error).__name__}: {error}")
    rows = [
        (
            check.name,
            check.reference,
            f"{check.error:.2g}",
            f"{check.tolerance:g}",
            "ok" if check.passed else "FAILED",
            check.location,
        )
        for check in checks
    ]
    console.print_table(TABLE_HEADERS, rows)
    mismatches = [
        f"{check.name}: error {check.error:.2g} exceeds {check.tolerance:g}"
        for check in checks
        if not check.passed
    ]
    return mismatches + failures
