"""Which questions are shared, how answers are read and kept, which need a doctor, and how a risk is put."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.serving.surveys import AGE, HEART, MG_IN_A_MMOL, SUGAR, form_of, survey
from wardfed.study_files.loading import load_study
from wardfed_serving.questionnaire.alerts import advice_on
from wardfed_serving.questionnaire.answers import Answers, BodyMass
from wardfed_serving.questionnaire.edition import carried_over, edition_of
from wardfed_serving.questionnaire.questions import can_be_asked, questions_of
from wardfed_serving.questionnaire.result_wording import result_of
from wardfed_serving.questionnaire.risks import Percent

SCORE = {"normal": [0, 5], "plausible": [0, 10]}
QUESTIONS = questions_of({"sugar": SUGAR, "heart": HEART})
NAMED = {question.name: question for question in QUESTIONS}
DIABETES = load_study("diabetes")
RELEASED = Path(__file__).parents[1] / "released/16efe32/studies"  # They state no alert and no result.


def read(**typed):
    answers = answers_to(QUESTIONS, **typed)
    return ({one.name: value for one, value in part.items()} for part in (answers.given, answers.mistakes))


def answers_to(questions, **texts):
    return Answers.read(form_of(questions, **texts), questions, BodyMass.among(questions))


def test_each_model_gets_a_shared_answer_in_its_own_terms():
    def values(name, answer):
        return [use.value(answer) for use in NAMED[name].uses.values()]

    assert list(NAMED) == ["age", "bmi", "glucose", "gender", "smoker", "sugar", "region"]
    assert values("glucose", 180.0) == pytest.approx([180, 180 / MG_IN_A_MMOL])
    assert values("smoker", "yes") == ["Yes", 0]
    assert (values("gender", "male"), values("gender", "other")) == ([1, "male"], [None, "other"])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (SCORE | {"unit": "days"}, SCORE | {"unit": "points"}),
        (SCORE | {"unit": "days"}, SCORE),
        (SCORE, SCORE | {"unit": "days"}),
        (SCORE | {"question": "How is your pain?"}, SCORE | {"question": "How is your sleep?"}),
        (SCORE, {"levels": [0, 1]}),
        ({"levels": [0, 1]}, SCORE),
        ({"levels": ["low", "high"]}, {"levels": ["low", "middle", "high"]}),
        ({"levels": [0, 1], "answers": ["No", "Yes"]}, {"levels": [0, 1]}),
    ],
)
def test_one_name_for_two_things_is_asked_twice(first, second):
    def study(variable):
        return survey("x", *(({}, {"score": variable}) if "levels" in variable else ({"score": variable}, {})))

    questions = questions_of({"a": study(first), "b": study(second), "c": study(second)})
    assert [list(question.uses) for question in questions] == [["a"], ["b", "c"]]


def test_which_models_can_be_asked():
    assert all(can_be_asked(load_study(name)) for name in ("diabetes", "heart-disease", "stroke", "asthma"))
    assert not any(can_be_asked(load_study(name)) for name in ("icu-mortality", "sepsis", "length-of-stay"))
    assert not can_be_asked(survey("x", {"age": AGE}, {}, {"include": {"weight": {"between": [40, 90]}}}))
    ruled = ["task.index_event=heavy", "rules.heavy={of='bmi', above=30}"]
    assert not can_be_asked(load_study("diabetes", ruled))
    assert not can_be_asked(survey("x", {}, {"same": {"levels": [0, 1], "answers": ["Yes", "yes"]}}))


@given(st.integers(80, 800), st.sampled_from(".,"), st.sampled_from(["", " ", "\u00a0"]))
def test_a_decimal_comma_is_a_decimal_point(tenths, mark, padding):
    given, _ = read(bmi=f"{padding}{tenths // 10}{mark}{tenths % 10}{padding}")
    assert given == {"bmi": pytest.approx(tenths / 10)}


@given(st.text(max_size=40) | st.floats().map(str) | st.text("0123456789.,-e ", max_size=8))
def test_any_text_is_unknown_a_possible_answer_or_a_mistake(text):
    given, mistakes = read(age=text, smoker=text)
    assert len(given) + len(mistakes) == 2 * bool(text.strip())
    assert 0 <= given.get("age", 0) <= 120 and given.get("smoker", "no") in ("no", "yes")


@pytest.mark.parametrize("text", ["121", "-1", "nan", "inf", "40-50", "4 5", "12,345", "5'10", "0" * 40 + "1"])
def test_an_impossible_or_doubtful_number_is_a_mistake(text):
    given, mistakes = read(age=text)
    assert (given, list(mistakes)) == ({}, ["age"])


@pytest.mark.parametrize(
    ("typed", "index", "wrong"),
    [
        ({"height": "180", "weight": "81 kg"}, 25, []),
        ({"height": "180", "weight": "81 kg", "bmi": "25.4"}, 25.4, []),
        ({"height": "180", "weight": "81 kg", "bmi": "31"}, 31, ["bmi"]),
        ({"height": "100", "weight": "300 kg"}, None, ["bmi"]),
        ({"height": "1,80", "weight": "81 kg"}, None, ["height"]),
        ({"height": "180"}, None, ["weight"]),
        ({"height": "175 cm", "weight": "150 lb"}, 22.2, []),
        ({"height": "5 ft 9", "weight": "10 st 10"}, 22.2, []),
        ({"height": "6 ft", "weight": "12"}, 22.8, []),
        ({"height": "175", "weight": "150"}, None, ["weight"]),
        ({"height": "5.10 ft", "weight": "150 lb"}, None, ["height"]),
        ({"height": "5 ft 12", "weight": "150 lb"}, None, ["height"]),
        ({"height": "175 cm 9", "weight": "150 lb"}, None, ["height"]),
    ],
)
def test_the_body_mass_index_is_worked_out(typed, index, wrong):
    given, mistakes = read(**typed)
    assert (given.get("bmi"), list(mistakes)) == (index, wrong)


@given(st.floats(0, 1))
def test_a_percentage_is_true_but_never_none_or_all(share):
    words, figure = Percent.of(share)
    assert 1 <= figure <= 90 and (figure <= 20 or figure % 5 == 0)
    gap = 100 * share - figure
    assert {"under": gap <= 0, "over": gap >= 0, "about": abs(gap) <= (2.51 if figure >= 20 else 0.51)}[words]


@pytest.mark.parametrize(
    ("name", "text", "value", "written"),
    [
        ("glucose", "22 mmol/L", 396.35, "22 mmol/L"),
        ("glucose", "22 mg/dL", 22, "22 mg/dL"),
        ("glucose", "5,5", 99.09, "5.5 mmol/L"),
        ("glucose", "90", 90, "90 mg/dL"),
        ("hba1c", "7", 7, "7%"),
        ("hba1c", "48", 6.543, "48 mmol/mol"),
    ],
)
def test_a_number_is_read_in_the_chosen_unit_or_the_only_possible_one(name, text, value, written):
    answers = answers_to(questions_of({"diabetes": DIABETES}), **{name: text})
    ((question, given),) = answers.given.items()
    assert (given, answers.written(question)) == (pytest.approx(value, abs=0.01), written)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"glucose": "22"}, "Choose the unit: 22 could be in mg/dL or mmol/L."),
        ({"weight": "150"}, "Choose the unit: 150 could be in kg or lb."),
        ({"glucose": "5.5 mg/dL"}, "Give a number from 20 to 900 mg/dL, or leave it empty."),
        ({"glucose": "90 g/L"}, "Choose one of the units."),
    ],
)
def test_a_number_is_never_read_in_another_unit(typed, message):
    given, mistakes = read(**typed)
    assert (given, mistakes) == ({}, dict.fromkeys(typed, message))


def test_a_study_keeps_a_unit_of_its_own_beside_the_usual_ones():
    study = survey("x", {"height": {"unit": "m", "normal": [1.5, 1.9], "plausible": [1, 2.5]}}, {})
    (question,) = questions_of({"x": study})
    assert [unit.name for unit in question.units] == ["m", "cm", "ft"]
    for text in ("1.524", "152.4", "5"):
        assert answers_to([question], height=text).given == {question: pytest.approx(1.524)}


def limits_passed(studies, **typed):
    questions = questions_of(dict(enumerate(studies)))
    return [advice.limit for advice in advice_on(answers_to(questions, **typed), studies)]


@pytest.mark.parametrize("study", [DIABETES, load_study(str(RELEASED / "diabetes.toml"))], ids=["stated", "usual"])
@pytest.mark.parametrize(
    ("name", "inside", "outside", "limit"),
    [
        ("hba1c", "6.49 %", "6.5 %", "6.5% or more"),
        ("hba1c", "47 mmol/mol", "48 mmol/mol", "48 mmol/mol or more"),
        ("glucose", "199 mg/dL", "200 mg/dL", "200 mg/dL or more"),
        ("glucose", "11.0 mmol/L", "11.1 mmol/L", "11.1 mmol/L or more"),
        ("glucose", "54 mg/dL", "53 mg/dL", "less than 54 mg/dL"),
        ("glucose", "3.0 mmol/L", "2.9 mmol/L", "less than 3 mmol/L"),
    ],
)
def test_an_alert_begins_at_the_published_limit_in_every_unit(study, name, inside, outside, limit):
    assert limits_passed([study], **{name: inside}) == []
    assert limits_passed([study], **{name: outside}) == [limit]


def test_a_stated_alert_replaces_the_usual_one_and_any_study_can_raise_it():
    hba1c = {"unit": "mmol/mol", "normal": [20, 42], "plausible": [10, 200]}
    strict, lax = (survey("x", {"a1c": hba1c | {"alert": {"at_least": limit}}}, {}) for limit in (48, 75))
    assert limits_passed([lax], a1c="7 %") == []
    assert limits_passed([lax, strict], a1c="6.5 %") == ["6.5% or more"]
    assert limits_passed([lax, strict], a1c="6.4 %") == []
    unitless = survey("x", {"hba1c": {"normal": [4, 6], "plausible": [3, 15]}}, {})
    assert limits_passed([unitless], hba1c="7") == ["6.5% or more"]


def test_advice_concerns_the_models_that_read_the_answer_or_estimate_the_same():
    by_age, stroke = survey("diabetes", {"age": AGE}, {}), load_study("stroke")
    studies = {"sugar": SUGAR, "by age": by_age, "stroke": stroke}
    (advice,) = advice_on(answers_to(questions_of(studies), glucose="22 mmol/L"), studies.values())
    assert [advice.concerns(study) for study in studies.values()] == [True, True, False]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({}, "you already have this, or have had it. It is not a forecast"),
        ({"index_event": "row", "horizon_hours": 8784}, "you already have this, or have had it. It is not a forecast"),
        (
            {"index_event": "row", "label": "occurs", "horizon_hours": 87_660},
            "this happens to you within 10 years from now",
        ),
        (
            {"index_event": "discharge", "horizon_hours": 720},
            "this is recorded for you within 30 days from your discharge",
        ),
        (
            {"index_event": "row", "label": "occurs", "gap_hours": 6, "horizon_hours": 18},
            "this happens to you between 6 hours and 1 day from now",
        ),
    ],
)
def test_a_result_is_worded_from_the_task_where_the_study_does_not_say(task, words):
    assert result_of(survey("x", {"age": AGE}, {}, task)) == words


def test_the_stroke_model_does_not_pass_for_a_forecast():
    assert result_of(load_study("stroke")) == "you have already had a stroke"
    assert result_of(load_study(str(RELEASED / "stroke.toml"))).startswith("you already have this, or have had it")


def test_a_form_keeps_the_answers_that_still_fit_other_questions():
    def questions(sleep, pain, **others):
        static = {"sleep": SCORE | {"unit": sleep}, "glucose": SUGAR.variables.static["glucose"].model_dump()}
        return questions_of({"x": survey("x", others.pop("static", {}) | static, {"pain": pain} | others)})

    before = questions("hours", ["none", "some", "bad"], gender=[0, 1], pets=["cat", "dog"])
    after = questions("days", ["bad", "worse", "none"], static={"age": AGE}, pets=["cat"], sex=["male", "female"])
    typed = form_of(before, sleep="7", glucose="22 mmol/L", pain="2", gender="0", pets="1")
    answers = Answers.read(carried_over(typed | {"edition": edition_of(before)}, after), after, None)
    kept = {question.name: answers.written(question) for question in answers.given}
    assert (kept, answers.mistakes) == ({"glucose": "22 mmol/L", "pain": "Bad", "sex": "Female"}, {})
