"""From a parcel to the `ClientApp`, and back."""

from collections.abc import Callable

from wardfed.errors import Code
from wardfed_client import metrics
from wardfed_proto import calls, flower, logs
from wardfed_proto.flower import ClientApp
from wardfed_proto.framing import Parcel


def answering_with(app: ClientApp, site_name: str) -> Callable[[Parcel], Parcel]:
    """Returns a function that passes a parcel to `app` as a Flower message, and returns the reply as a parcel."""
    context = flower.new_context(flower.numeric_id(site_name))

    def answer(parcel: Parcel) -> Parcel:
        if parcel.type not in calls.BY_MESSAGE_TYPE:
            return Parcel(parcel.id, refusal=Code.MALFORMED_MESSAGE)
        with logs.about():
            reply = flower.to_parcel(app(flower.request_from(parcel, context.node_id), context), parcel.id)
        metrics.BYTES.labels("down").inc(len(parcel.body))
        metrics.BYTES.labels("up").inc(len(reply.body))
        return reply

    return answer
