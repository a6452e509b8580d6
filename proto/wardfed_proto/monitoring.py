"""What the two services' metrics have in common."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Info,
    Metric,
    disable_created_metrics,
    start_http_server,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from wardfed.errors import Code, UserError
from wardfed.identity.certificates import Identity
from wardfed_proto.endpoints import PROTOCOL_VERSION, host_and_port

Labelled = TypeVar("Labelled", Counter, Histogram)

CODES = [code.name.lower() for code in Code]
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 180, 600)

disable_created_metrics()


class Metrics:
    """Makes a service's metrics. Each label value is there from the start, or `increase` would miss its first rise."""

    def __init__(self, prefix: str) -> None:
        self.registry = CollectorRegistry()
        self._prefix = prefix
        build = Info("wardfed_build", "The release and its protocol version.", registry=self.registry)
        build.info({"version": version("wardfed"), "protocol": str(PROTOCOL_VERSION)})

    def counter(self, name: str, meaning: str, **labels: Iterable[str]) -> Counter:
        """Registers a counter. A keyword names its label, and gives that label's values."""
        return _with_series(Counter(name, meaning, list(labels), self._prefix, registry=self.registry), labels)

    def phases(self, meaning: str, *phases: str) -> Histogram:
        """Registers the histogram of the seconds spent in each of these phases."""
        seconds = Histogram("phase_seconds", meaning, ["phase"], self._prefix, registry=self.registry, buckets=_BUCKETS)
        return _with_series(seconds, {"phase": phases})

    def gauge(self, name: str, meaning: str, value: float) -> Metric:
        """Returns a gauge with one value, for a single scrape."""
        return GaugeMetricFamily(f"{self._prefix}_{name}", meaning, value)

    def gauges(self, name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
        """Returns a gauge with one sample for each value of `label`, for a single scrape."""
        return _gauges(f"{self._prefix}_{name}", meaning, label, values)

    def serve(self, address: str | None, usual_port: int, gauges: Callable[[], Iterable[Metric]]) -> str:
        """Serves the metrics over HTTP, and returns the address. Each scrape calls `gauges` on its own thread."""
        self.registry.register(_AtEachScrape(gauges))
        return self._listen(address, usual_port)

    def _listen(self, address: str | None, usual_port: int) -> str:
        """With no address set, it takes the usual port on loopback, or any if another service has that one."""
        host, port = host_and_port(address) if address else ("127.0.0.1", usual_port)
        try:
            server, _ = start_http_server(port, host, self.registry)
        except OSError as error:
            if address or not usual_port:
                problem = f"Cannot serve metrics on {host}:{port}: {error.strerror}. Choose another port."
                raise UserError(problem) from None
            return self._listen(None, 0)
        return f"{host}:{server.server_port}"


def certificate_expiry(identity: Identity) -> Metric:
    """Returns the gauge of when the member's own certificate and the authority's expire."""
    certificates = {"own": identity.certificate, "authority": identity.authority}
    expiry = {name: certificate.not_valid_after_utc.timestamp() for name, certificate in certificates.items()}
    return _gauges("wardfed_certificate_expiry_timestamp_seconds", "When it expires.", "certificate", expiry)


@dataclass(frozen=True)
class _AtEachScrape(Collector):
    gauges: Callable[[], Iterable[Metric]]

    def collect(self) -> Iterable[Metric]:
        return self.gauges()


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _with_series(metric: Labelled, labels: Mapping[str, Iterable[str]]) -> Labelled:
    for values in labels.values():
        for value in values:
            metric.labels(value)
    return metric
