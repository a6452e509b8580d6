"""The service's metrics. They count requests, and hold nothing of what was sent or predicted."""

from wardfed_proto.monitoring import Metrics

METRICS = Metrics("wardfed_serve")
_STATUSES = (200, 400, 401, 403, 404, 405, 408, 413, 415, 421, 422, 500, 503)

ANSWERS = METRICS.counter("responses", "Responses, by HTTP status.", status=map(str, _STATUSES))
PREDICTIONS = METRICS.counter("predictions", "Predictions given, by model.", model=[])
SECONDS = METRICS.phases("Time that a record waits for its turn, and takes to answer.", "wait", "answer")
