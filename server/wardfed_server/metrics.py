"""The aggregator's metrics. Labels come from fixed sets, so the number of series is bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
_PREFIX = "wardfed_aggregator"

CONNECTED_SITES = Gauge(f"{_PREFIX}_connected_sites", "Sites with an open stream.", registry=REGISTRY)
RUNS = Counter(f"{_PREFIX}_runs", "Runs that ended.", ["outcome"], registry=REGISTRY)
SUMS = Counter(f"{_PREFIX}_sums", "Sums that a whole roster opened.", registry=REGISTRY)
LOST_ATTEMPTS = Counter(f"{_PREFIX}_lost_attempts", "Attempts that were given up.", registry=REGISTRY)
KEY_EPOCHS = Counter(f"{_PREFIX}_key_epochs", "Key epochs begun.", registry=REGISTRY)
REFUSALS = Counter(f"{_PREFIX}_refusals", "Calls that ended in a refusal.", ["code"], registry=REGISTRY)
BYTES = Counter(f"{_PREFIX}_message_bytes", "Message bodies, all sites.", ["direction"], registry=REGISTRY)
ADDING = Histogram(f"{_PREFIX}_add_seconds", "Time to add one upload.", registry=REGISTRY)
