"""An upload is used part by part, over links whose frames the test supplies."""

import threading
from contextlib import ExitStack
from itertools import islice

import pytest

from tests.support import eventually
from wardfed.errors import Code, Refusal
from wardfed.identity.authority import Authority
from wardfed.identity.certificates import Role
from wardfed.securesum.ckks import UPLOAD_BLOCK_BYTES
from wardfed_proto import calls
from wardfed_proto.framing import Parcel, to_frames
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_server.transport.caller import Caller, SitesFailed
from wardfed_server.transport.grid import StreamGrid
from wardfed_server.transport.links import Link, SiteLinks

BLOCKS = [bytes([number % 256]) * UPLOAD_BLOCK_BYTES for number in range(600)]
UPLOAD = wire.Upload(blocks=BLOCKS).SerializeToString()


class OneSite:
    def __init__(self, held, most_frames=None):
        self.frames_read, self.most_frames = 0, most_frames
        self.link = Link(Authority.create("test").enrol("site", Role.SITE).certificate, lambda: None)
        links = SiteLinks(None, lambda link: None)
        held.enter_context(links.holding(self.link))
        self.caller = Caller(StreamGrid("run", ["site"], links), ["site"], 60)
        threading.Thread(target=self.link.receive, args=(self._frames(),), daemon=True).start()

    def _frames(self):
        for call in iter(self.link.outbox.get, None):
            for frame in islice(to_frames(Parcel(call.id, body=UPLOAD)), self.most_frames):
                self.frames_read += 1
                yield frame

    def replies(self, timeout=60):
        messages = self.caller.messages(calls.CONTRIBUTE, ["site"], wire.Attempt())
        return self.caller.grid.send_and_receive(messages, timeout=timeout)

    def take(self, use, replies=None):
        self.caller.take(calls.CONTRIBUTE, replies or self.replies(), ["site"], lambda _, part: use(part.blocks))


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack


def test_the_stream_is_read_no_faster_than_its_blocks_are_used(held):
    site, used, ahead = OneSite(held), [], []

    def use(blocks):
        eventually(lambda: site.frames_read > 10)
        used.extend(blocks)
        ahead.append(site.frames_read - len(ahead))

    site.take(use)
    assert used == BLOCKS
    assert max(ahead) < 20 < site.frames_read / 2
    assert (site.caller.grid.bytes_up, site.caller.grid.bytes_down) == (len(UPLOAD), 0)


def test_an_upload_that_stops_half_way_is_too_slow(held):
    site = OneSite(held, most_frames=3)
    replies = site.replies(timeout=0.2)
    eventually(lambda: site.frames_read == 3)
    with pytest.raises(SitesFailed, check=lambda failed: failed.codes == {"site": Code.TOO_SLOW}):
        site.take(lambda blocks: None, replies)


def test_a_refused_part_is_not_made_good_by_later_ones(held):
    seen = []

    def refuse_the_second(blocks):
        seen.append(blocks)
        if len(seen) == 2:
            raise Refusal(Code.MALFORMED_MESSAGE)

    with pytest.raises(SitesFailed, check=lambda failed: failed.codes == {"site": Code.MALFORMED_MESSAGE}):
        OneSite(held).take(refuse_the_second)
    assert len(seen) == 2


def test_an_upload_that_was_given_up_does_not_block_the_link(held):
    site, used = OneSite(held), []
    replies = site.replies()
    next(replies)
    replies.close()
    eventually(lambda: site.frames_read == len(list(to_frames(Parcel(body=UPLOAD)))))
    site.take(used.extend)
    assert used == BLOCKS
