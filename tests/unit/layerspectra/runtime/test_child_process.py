"""Message framing on a channel."""

import os
from contextlib import closing
from io import FileIO

import pytest
from pydantic import RootModel, TypeAdapter

from layerspectra.runtime.child_process import RECORD_SEPARATOR, Channel

ADAPTER = TypeAdapter(str)


@pytest.fixture
def channel():
    """A channel that receives what it sends."""
    read_descriptor, write_descriptor = os.pipe()
    with closing(Channel(FileIO(read_descriptor, "r"), FileIO(write_descriptor, "w"))) as channel:
        yield channel


def test_messages_arrive_in_order_before_the_end_of_input(channel):
    messages = ["line\nbreak", "separator\x1e", ""]
    for message in messages:
        channel.send_message(RootModel(message))
    channel.writer.write(RECORD_SEPARATOR + b'"truncated')
    channel.writer.close()
    assert [channel.receive_message(ADAPTER, timeout=0) for _ in messages] == messages
    with pytest.raises(EOFError):
        channel.receive_message(ADAPTER)


def test_truncated_message_is_discarded(channel):
    channel.writer.write(RECORD_SEPARATOR + b'"truncated')
    channel.send_message(RootModel("complete"))
    assert channel.receive_message(ADAPTER) == "complete"


def test_timeout_keeps_a_partly_received_message(channel):
    channel.writer.write(RECORD_SEPARATOR + b'"first ')
    with pytest.raises(TimeoutError):
        channel.receive_message(ADAPTER, timeout=0.01)
    channel.writer.write(b'second"\n')
    assert channel.receive_message(ADAPTER) == "first second"


def test_message_to_an_exited_peer_is_dropped(channel):
    channel.reader.close()
    channel.send_message(RootModel("unread"))
