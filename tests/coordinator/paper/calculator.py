"""A reader with a calculator, who has only the equation's CSV files and its printed steps."""

import csv
import io
import math
import re
import zlib

import numpy as np

from wardfed_coordinator.paper.csv_file import csv_of


def rows_in(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def numbers_in(text):
    return [
        float(one.replace("−", "-").replace(" ", ""))
        for one in re.findall(r"(?:− ?)?\d[\d.]*\d(?:e\S\d+)?|(?:− ?)?\d", text)
    ]


class Calculator:
    def __init__(self, section):
        self.steps = section.notes
        tables = {table.key: rows_in(csv_of(table))[1:] for table in section.tables}
        self.numbers = {name: row for name, *row in tables.get("equation-numbers", [])}
        (_, _, *intercept), *self.terms = tables["equation-terms"]
        self.intercept, self.summaries, self.curves = (
            np.float64(intercept),
            dict(tables.get("equation-summaries", [])),
            {},
        )
        for name, of, *point in tables.get("equation-curves", []):
            self.curves.setdefault((name, of), []).append(np.float64(point))

    def predicted(self, record, hour=0, earlier=0):
        """A record has a number, a level, a set of codes, or a list of (hour, reading), for each variable."""
        known = {name: self._quantities(name, value, hour) for name, value in record.items() if value is not None}
        known |= {"Time": {"hours since the start": hour}}
        known |= {"Earlier examples": {"ln(1 + their number)": math.log(1 + earlier)}}
        score = self.intercept.copy()
        for name, term, *coefficients in self.terms:
            own = known.get(name, {})
            is_listed = any(row[0] == name and row[1] in own for row in self.terms)
            score += np.float64(coefficients) * (not is_listed if term == "is not known" else own.get(term, 0))
        for (name, of), points in self.curves.items():
            quantity, _, is_log = of.partition(", interpolated in ln")
            if (value := known.get(name, {}).get(quantity)) is not None:
                (at, *heights), scale = np.array(points).T, np.log if is_log else np.float64
                score += [np.interp(scale(value), scale(at), one) for one in heights]
        return self._finished(score)

    def _quantities(self, name, value, hour):
        if isinstance(value, set):
            (step,) = (step for step in self.steps if step.startswith(f"A code of {name}"))
            characters, _, buckets = map(int, numbers_in(step))
            listed = {term for own, term, *_ in self.terms if own == name}
            starts = {code.replace(".", "")[:characters] for code in value}
            hashed = {code: f"has a code of bucket {zlib.crc32(code.lower().encode()) % buckets}" for code in starts}
            return {f"has {code}" if f"has {code}" in listed else bucket: 1 for code, bucket in hashed.items()}
        if name not in self.numbers:
            return {f"is {value}": 1}
        _, plausible, cut, scale, *reference = self.numbers[name]
        low, high = numbers_in(plausible)
        if isinstance(value, list):
            middle, width = map(float, reference)
            scaled = math.log if scale == "logarithmic" else float
            seen = [
                (at, (scaled(one) - middle) / width) for at, one in sorted(value) if at <= hour and low <= one <= high
            ]
            return self._of_series(np.array(seen)[:, 0], np.array(seen)[:, 1].clip(-3, 3), hour) if seen else {}
        if not low <= value <= high:
            return {}
        value = np.clip(value, *numbers_in(cut))
        return {"value": value} | ({"ln(value)": math.log(value)} if scale == "logarithmic" else {})

    def _of_series(self, hours, z, now):
        def late():
            (span,) = numbers_in(words := self.summaries["abs_late_mean"])
            chosen = hours > hours[-1] - span if "before the last reading" in words else hours >= now - span
            return z[chosen].mean() if chosen.any() else z[-1]

        def recent(*constants):
            return math.exp(-(now - hours[-1]) / constants[0])

        rules = {
            "measured": lambda one: one,
            "last": lambda: z[-1],
            "min": z.min,
            "max": z.max,
            "mean": z.mean,
            "change": lambda: math.copysign(abs(z[-1] - z[0]) ** 0.5, z[-1] - z[0]),
            "count": lambda one, base, most: min(math.log(one + len(z)) / math.log(base), most),
            "recent": recent,
            "renewed": lambda fall, less, over, *cut: recent(fall) * np.clip((now + less) / over, *cut),
            "abs_last": lambda: abs(z[-1]),
            "abs_mean": lambda: abs(z.mean()),
            "abs_late_mean": lambda _: abs(late()),
            "last_beyond_normal": lambda less, least: max(abs(z[-1]) + less, least),
            "abs_worst": lambda: abs(z).max(),
        }
        return {name: rules[name](*numbers_in(words)) for name, words in self.summaries.items()}

    def _finished(self, score):
        for step in self.steps:
            if step.startswith("Damp it"):
                strength, _, shift = numbers_in(step)
                score = score + strength * np.log1p(np.exp(score + shift))
            if step.startswith("Recalibrate it"):
                slope, intercept = numbers_in(step)
                score = slope * score + intercept
        last = self.steps[-1]
        if last.startswith("Cut S"):
            score = score.clip(*numbers_in(last))
        formulas = {
            "1 / (1 + exp(−S)).": lambda: 1 / (1 + np.exp(-score)),
            "1 − exp(−exp(S)).": lambda: 1 - np.exp(-np.exp(score)),
            "sum of all classes' exp(S).": lambda: np.exp(score) / np.exp(score).sum(),
            "value is exp(S).": lambda: np.exp(score),
            "value is S.": lambda: score,
        }
        (formula,) = (formula for ending, formula in formulas.items() if last.endswith(ending))
        return formula()
