"""`predict`, `serve`, the Python API and ONNX Runtime, on the same raw records."""

import json
import re
from contextlib import closing, contextmanager
from datetime import timedelta
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests import processes
from tests.prediction.small_models import busy_model, small_events, small_study
from tests.support import WARDFED, eventually, study_for, wardfed
from wardfed.data.events import NOMINAL_ADMISSION
from wardfed.data.formats import read_events
from wardfed_coordinator import api

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

HOUR = timedelta(hours=1)


@contextmanager
def serving(folder):
    log = folder.with_name("serve.log")
    with log.open("w") as file, processes.start([WARDFED, "serve", folder, "--port", "0"], stderr=file) as service:
        try:
            found = eventually(lambda: service.poll() or re.search(r"http://127\.0\.0\.1:(\d+)", log.read_text()))
            assert service.poll() is None, log.read_text()
            with closing(HTTPConnection("127.0.0.1", int(found[1]))) as connection:
                yield connection
        finally:
            service.terminate()


def requests_of(events, task):
    """One for each index event that the task scores, with the events from there on."""
    for (patient,), own in events.partition_by("subject_id", as_dict=True).items():
        starts = own.filter(code=task.index_event).sort("time").select("time", "text_value").rows()
        for earlier, (start, stay) in enumerate(starts if task.examples == "each" else starts[:1]):
            values = {}
            for _, time, code, number, text, unit in own.iter_rows():
                hour = (time - start) / HOUR if time else 0
                if code not in (task.index_event, task.outcome) and hour >= 0:
                    reading = {"value": text if number is None else number, "hour": hour, "unit": unit}
                    values.setdefault(code, []).append(reading)
            yield {"id": stay if task.examples == "each" else patient, "earlier": earlier, "values": values}


def served(connection, request):
    connection.request("POST", "/predict?skip_invalid=true", json.dumps(request), {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = json.loads(response.read())
    assert response.status == 200, answer
    if "by_hour" in answer:
        return {(answer["id"], hour): one for hour, one in enumerate(answer["by_hour"])}
    numbers = [answer.get("probability", answer.get("value"))]
    numbers = list(answer["probabilities"].values()) if "probabilities" in answer else numbers
    assert answer["explanation"]["prediction"] == pytest.approx(max(numbers), rel=1e-5)
    return {(answer["id"],): numbers}


def as_frame(events):
    """A long table, as a notebook would hold it."""
    rows = [
        (patient, time and (time - NOMINAL_ADMISSION) / HOUR, code, text if number is None else number, unit)
        for patient, time, code, number, text, unit in events.iter_rows()
    ]
    return pd.DataFrame(rows, columns=["patient_id", "hours", "code", "value", "unit"])


def assert_all_agree(folder, data, events):
    """`predict` reads `data`, which may hold further patients. The rest are given `events`."""
    out, graph = folder.with_name("predictions.csv"), folder.with_name("model.onnx")
    model, frame = api.load_model(folder), as_frame(events)
    task = model.study.task
    keys = 2 if task.is_hourly else 1

    def by_key(table):
        return {row[:keys]: row[keys:] for row in table.drop_nulls().iter_rows()}

    result = wardfed("predict", folder, "--data", data, "--out", out)
    assert result.returncode == 0, result.stderr
    expected = by_key(pl.read_csv(out, schema_overrides={"id": pl.String}))
    found = {"API": by_key(model.predict(frame, strict=False))}

    result = wardfed("export", folder, "--out", graph)
    assert result.returncode == 0, result.stderr
    inputs = model.onnx_inputs(frame, strict=False)
    outputs = onnxruntime.InferenceSession(graph).run(None, inputs.feed)[0][inputs.places]
    found["ONNX"] = dict(zip(inputs.rows.iter_rows(), outputs, strict=True))

    scored, found["serve"] = {key[0] for key in found["API"]}, {}
    with serving(folder) as connection:
        for request in requests_of(events, task):
            found["serve"] |= served(connection, request) if request["id"] in scored else {}

    assert len(scored) >= 0.95 * events["subject_id"].n_unique()
    reference = np.array([expected[key] for key in found["API"]])
    assert reference.std(0).min() > 1e-3
    for way, numbers in found.items():
        own = np.array([numbers[key] for key in found["API"]]).reshape(reference.shape)
        # Relative above 1, since float32 holds a value of 100 only to 8e-6.
        difference = (np.abs(own - reference) / np.abs(reference).clip(1)).max()
        print(f"{way} is within {difference:.1e} of predict, on {len(reference)} predictions.")
        assert difference <= 1e-5, way


def first_stays(data, count):
    events = read_events(data, None, labelled=False).frame()
    return events.filter(pl.col("subject_id").rank("dense") <= count)


def test_all_four_agree_on_invented_stays(stays_folder, tmp_path):
    busy_model(study_for(3, "model.kind=cnn")).save(tmp_path / "model")
    assert_all_agree(tmp_path / "model", stays_folder, first_stays(stays_folder, 20))


@pytest.mark.long
def test_all_four_agree_on_real_stays(real_stays, tmp_path):
    api.simulate("icu-mortality", real_stays, in_process=True).save(tmp_path)
    assert_all_agree(tmp_path / "model", data := real_stays / "set-b.tar.xz", first_stays(data, 500))


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "kind"), [("hourly", "lstm"), ("each", "linear"), ("regression", "lstm"), ("multi-class", "linear")]
)
def test_all_four_agree_for_other_tasks(task, kind, tmp_path):
    busy_model(small_study(task, kind, {"scaling": "z-score"})).save(tmp_path / "model")
    as_frame(events := small_events(10)).to_csv(data := tmp_path / "records.csv", index=False)
    assert_all_agree(tmp_path / "model", data, events)
