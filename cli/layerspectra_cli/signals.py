"""Signal handling for a graceful shutdown."""

import signal
from threading import Event


def install_stop_handlers() -> Event:
    """Return an event that SIGINT, SIGTERM or SIGHUP sets."""
    stop_event = Event()
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(dir(signal)):
        if name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # respects `nohup`
            signal.signal(getattr(signal, name), lambda *_: stop_event.set())
    return stop_event
