"""Invented stays in the PhysioNet 2019 format. Every third turns septic, with fever and a fast pulse."""

import numpy as np
import polars as pl

from wardfed.data.readers.physionet2019 import DESCRIPTORS, LABEL, SERIES


def write_sepsis_stays(folder, patients):
    random, stays = np.random.default_rng(0), []
    folder.mkdir(exist_ok=True)
    for number in range(1, patients + 1):
        hour = np.arange(hours := random.integers(8, 20))
        is_septic = (hour >= hours - 6) & (number % 3 == 0)
        is_charted = np.where((hour > 0) & (hour < hours - 1), 1, np.nan)
        columns = dict.fromkeys([*SERIES, *DESCRIPTORS], np.full(hours, np.nan)) | {
            "HR": is_charted * (80 + 25 * is_septic + random.normal(0, 8, hours)).round(),
            "Temp": is_charted * (37 + 1.5 * is_septic + random.normal(0, 0.4, hours)).round(1),
            "Age": np.full(hours, 60.5),
            "ICULOS": hour + 1 + number % 4,
            LABEL: is_septic.astype(int),
        }
        (stay := pl.DataFrame(columns)).write_csv(folder / f"p{number:06}.psv", separator="|")
        stays.append(stay.with_columns(stay=pl.lit(f"p{number:06}")))
    return pl.concat(stays)
