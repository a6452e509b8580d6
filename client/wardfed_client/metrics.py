"""A site's metrics. Timings hint at its size and stay on this endpoint; nothing else depends on patients."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

REGISTRY = CollectorRegistry()
_PREFIX = "wardfed_site"

UPLOADS = Counter(f"{_PREFIX}_uploads", "Encrypted vectors sent.", registry=REGISTRY)
REFUSALS = Counter(f"{_PREFIX}_refusals", "Calls refused.", ["code"], registry=REGISTRY)
BYTES = Counter(f"{_PREFIX}_message_bytes", "Message bodies.", ["direction"], registry=REGISTRY)
PHASES = Histogram(f"{_PREFIX}_phase_seconds", "Time in each phase of a sum.", ["phase"], registry=REGISTRY)
EPSILON_RESERVED = Gauge(
    f"{_PREFIX}_epsilon_reserved", "The ε that runs have reserved.", ["data_set"], registry=REGISTRY
)
EPSILON_BUDGET = Gauge(f"{_PREFIX}_epsilon_budget", "The ε allowed for all runs.", ["data_set"], registry=REGISTRY)
