"""The app for stock Flower: the server adds TenSEAL vectors, and the sites share the key."""

import gc
import time
from typing import cast

import numpy as np
import tenseal as ts
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from benchmarks.peers.job import Job

POLL_SECONDS = 0.2  # `Grid.send_and_receive` would wait 3 seconds.

server = ServerApp()
client = ClientApp()


@server.main()
def add_up(grid: Grid, context: Context) -> None:
    job, total = Job.current(), b""
    keys = ts.context_from((job.folder / "server.tenseal").read_bytes())
    while len(nodes := list(grid.get_node_ids())) < len(job.sites):
        time.sleep(POLL_SECONDS)
    for number in range(job.sums + 1):
        content = RecordDict({"sum": ConfigRecord({"number": number, "total": total})})
        pending, uploads = set(grid.push_messages([Message(content, node, "train") for node in nodes])), []
        while pending:
            time.sleep(POLL_SECONDS)
            for reply in grid.pull_messages(pending):
                pending.remove(reply.metadata.reply_to_message_id)
                uploads.append(ts.ckks_vector_from(keys, reply.content["sum"]["upload"]))
        total = sum(uploads[1:], uploads[0]).serialize()


@client.train()
def contribute(message: Message, context: Context) -> Message:
    """Flower starts a process for each message, so the state lives in its context."""
    gc.disable()  # Collections would take a quarter of this short process's time.
    from benchmarks.peers.step import Site  # The server needs no torch.
    from wardfed.learning.state import State

    job, task, before = Job.current(), message.content["sum"], None
    keys = ts.context_from((job.folder / "site.tenseal").read_bytes())
    if number := cast(int, task["number"]):
        kept = State({name: part.numpy() for name, part in context.state.array_records["state"].items()})
        before = kept, np.array(ts.ckks_vector_from(keys, task["total"]).decrypt())
    state, vector = Site(job, str(context.node_config["site"])).step(number, before)
    context.state["state"] = ArrayRecord({name: Array(part) for name, part in state.items()})
    upload = ts.ckks_vector(keys, vector.tolist()).serialize()
    return Message(RecordDict({"sum": ConfigRecord({"upload": upload})}), reply_to=message)
