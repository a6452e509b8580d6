"""Writes discharges.csv, the invented table of docs/tutorial.md. No real patient is in it."""

import numpy as np
import polars as pl

PATIENTS = 20_000


def discharges() -> pl.DataFrame:
    """Returns one discharge for each patient, with a readmission that follows from a known logistic model."""
    random = np.random.default_rng(0)
    age = random.normal(68, 14, PATIENTS).clip(18, 104).round()
    creatinine = random.lognormal(0.1, 0.4, PATIENTS).round(2)
    earlier = random.negative_binomial(1, 0.5, PATIENTS)
    ward = random.choice(["medicine", "surgery", "cardiology"], PATIENTS, p=[0.5, 0.3, 0.2]).astype(object)
    ward[random.choice(PATIENTS, 3, replace=False)] = "burns"
    lives_alone = random.random(PATIENTS) < 0.3
    log_odds = -2.6 + 0.03 * (age - 68) + 1.1 * np.log(creatinine) + 0.4 * earlier
    log_odds += 0.6 * lives_alone - 0.5 * (ward == "surgery")
    is_readmitted = log_odds + random.logistic(size=PATIENTS) > 0
    return pl.DataFrame(
        {
            "patient_id": [f"P{number:05}" for number in range(1, PATIENTS + 1)],
            "age": age.astype(int),
            "sex": random.choice(["F", "M"], PATIENTS),
            "ward": ward.tolist(),
            "Creatinine (mg/dL)": np.where(random.random(PATIENTS) < 0.1, np.nan, creatinine),
            "earlier_stays": earlier,
            "lives_alone": np.where(lives_alone, "yes", "no"),
            "comment": [f"Letter {number} sent to the GP" for number in random.integers(10**6, size=PATIENTS)],
            "second_stay_days": np.where(is_readmitted, random.integers(1, 20, PATIENTS), np.nan),
            "readmitted": np.where(is_readmitted, "yes", "no"),
        }
    ).fill_nan(None)


if __name__ == "__main__":
    discharges().write_csv("discharges.csv")
