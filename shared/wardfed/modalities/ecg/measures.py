"""What is measured of a beat, and the words in which the rules speak of it."""

import math
from itertools import product
from typing import Literal, NamedTuple

MOST_FEATURE = 4.0
ABOVE_ANY_CORRELATION = 1.02


class Measure(NamedTuple):
    """One quantity of a beat.

    Its feature is `scale` × the logarithm of a ratio, or of how far a correlation falls short.
    """

    title: str
    scale: float
    kind: Literal["ratio", "seconds", "change", "correlation"] = "ratio"

    def feature(self, reading: float) -> float:
        """Turns a reading into the network's feature."""
        return self.scale * math.log(ABOVE_ANY_CORRELATION - reading if self.kind == "correlation" else reading)

    def written(self, feature: float) -> str:
        """Turns a feature back into its reading, as text for a person."""
        reading = math.exp(feature / self.scale)
        text = {
            "ratio": f"{reading:.0%}",
            "seconds": f"{reading:.2f} s",
            "change": f"{reading - 1:.0%}",
            "correlation": f"{ABOVE_ANY_CORRELATION - reading:.2f}",
        }[self.kind]
        return text if abs(feature) < MOST_FEATURE else f"{text} or {'more' if feature > 0 else 'less'}"


TIMING = {
    "before": Measure("RR before, against the local rhythm", 4),
    "after": Measure("RR after, against the local rhythm", 4),
    "before_minutes": Measure("RR before, against the surrounding minutes", 4),
    "before_record": Measure("RR before, against the whole record", 4),
    "after_record": Measure("RR after, against the whole record", 4),
    "before_longest": Measure("RR before, against the longer ones nearby", 3),
    "before_previous": Measure("RR before, against the previous RR", 3),
    "after_next": Measure("RR after, against the next RR", 3),
    "interval": Measure("RR before", 2, "seconds"),
    "variation": Measure("RR change from beat to beat nearby, lower third", 8, "change"),
    "median_variation": Measure("RR change from beat to beat nearby, median", 4, "change"),
    "close_variation": Measure("RR change among the closest beats, lower third", 8, "change"),
    "close_median_variation": Measure("RR change among the closest beats, median", 4, "change"),
    "scatter": Measure("RR range of the most alike third of nearby beats", 10, "change"),
    "prematurity": Measure("RR before, allowing for that variation", 4),
}
SHAPE = {
    "qrs_likeness": Measure("QRS correlation with the usual beat", 0.5, "correlation"),
    "p_likeness": Measure("P-wave correlation with the usual beat", 0.5, "correlation"),
    "t_likeness": Measure("ST-T correlation with the usual beat", 0.5, "correlation"),
    "qrs_distance": Measure("QRS departure, against that of other beats", 1),
    "p_distance": Measure("P-wave departure, against that of other beats", 1),
    "t_distance": Measure("ST-T departure, against that of other beats", 1),
    "width": Measure("QRS width, against the usual beat", 2),
    "slowness": Measure("QRS slurring, against the usual beat", 3),
    "height": Measure("QRS height, against the usual beat", 2),
    "nearby_likeness": Measure("QRS correlation of nearby beats with the usual beat", 0.5, "correlation"),
    "record_likeness": Measure("QRS correlation of the record's beats, lower quartile", 0.5, "correlation"),
    "p_steadiness": Measure("P-wave correlation from beat to beat nearby", 1, "correlation"),
    "p_in_average": Measure("P-wave size that remains when nearby beats are averaged", 2),
    "like_previous": Measure("QRS correlation with the previous beat", 0.5, "correlation"),
    "like_next": Measure("QRS correlation with the next beat", 0.5, "correlation"),
}
MEASURES = (
    TIMING | SHAPE | {f"second_{name}": one._replace(title=f"{one.title}, second lead") for name, one in SHAPE.items()}
)

# For each measure that the rules read, its terms, and the reading at which each holds best before training.
TERMS = {
    "before": {"the beat is very early": 0.68, "the beat is early": 0.84, "the beat is not early": 1.0},
    "qrs_likeness": {"its QRS is as usual": 0.99, "its QRS is altered": 0.88, "its QRS is unlike the usual": 0.4},
    "variation": {"the rhythm is regular": 1.02, "the rhythm is irregular": 1.12},
    "p_steadiness": {"P waves repeat": 0.8, "P waves vary": 0.2},
}
RULES = list(product(*TERMS.values()))
