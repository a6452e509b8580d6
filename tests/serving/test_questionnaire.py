"""The questionnaire of a real `wardfed serve`, filled in in a real browser."""

import re
from urllib.parse import urlencode

import pytest

from tests.browsers import BROWSERS, webdriver
from tests.coordinator.report.runs import HOSTILE
from tests.coordinator.report.test_in_browser import LEAST_CONTRAST
from tests.serving.running import serving
from tests.serving.surveys import HIP, MG_IN_A_MMOL, REGIONS, SUGAR, form_of, save_surveys
from tests.support import assert_mistake, eventually, wardfed
from wardfed.data.mapping import Mapping
from wardfed.results.model import TrainedModel
from wardfed.study_files.loading import load_study
from wardfed_serving.questionnaire.page import Questionnaire
from wardfed_serving.questionnaire.questions import questions_of
from wardfed_serving.questionnaire.risks import Percent
from wardfed_serving.service import load_models

GOOD = {
    "How old are you?": "68",
    "Your blood sugar?": "151,25",
    "What is your BMI?": "27.5",
    "Gender": "Male",
    "Do you smoke?": "Yes",
    "Do you have sugar?": "No",
    HOSTILE[1]: "North",
}
TOKEN = "a-token:of-twenty-four-1"


@pytest.fixture(scope="module")
def surveys(tmp_path_factory):
    return save_surveys(tmp_path_factory.mktemp("surveys"))


@pytest.fixture(scope="module")
def clinic(surveys, models, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("clinic"), *surveys, models["sepsis"]) as running:
        yield running


@pytest.fixture
def page(tab, clinic):
    """On a phone. It must ask for nothing but its own bare address, and break no rule of its policy."""
    page, url = tab.context.browser.new_page(viewport={"width": 360, "height": 700}), f"{clinic.client.base_url}/"
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.set_default_timeout(20_000)
    page.goto(url)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("img, iframe, [src]").count() == 0 and page.context.cookies() == []
    assert page.get_by_text("not a diagnosis").is_visible()
    page.close()
    assert set(requests) == {url}
    assert [one for one in complaints if "status of 4" not in one] == []


def fill(page, answers):
    for question, answer in answers.items():
        field = page.locator("form").get_by_label(question, exact=True)
        if (group := page.get_by_role("radiogroup", name=question)).count():
            group.get_by_label(answer, exact=True).check()
        elif answer in REGIONS:
            field.select_option(label=answer)
        elif with_unit := re.fullmatch(r"([\d.]+) (\S+)", answer):
            field.fill(with_unit[1])
            field.locator("..").get_by_label(with_unit[2], exact=True).check()
        else:
            field.fill(answer)


def submit(page, answers):
    fill(page, answers)
    with page.expect_navigation():
        page.get_by_role("button").click()


def card(page, model):
    return " ".join(page.inner_text(f"#risk-{model}").split())


def in_words(share):
    return "{} {}%".format(*Percent.of(share))


def filled_in(page):
    return page.evaluate("[...new FormData(document.forms[0])]")


def least_contrast(page):
    """The measure is for dark on light, so the button is turned round."""
    page.get_by_role("button").evaluate(
        "b => { let s = getComputedStyle(b); [b.style.color, b.style.background] = [s.backgroundColor, s.color] }"
    )
    return page.evaluate(LEAST_CONTRAST)


def has_focus(page, selector):
    return page.wait_for_selector(f"{selector}:focus").is_visible()


def test_it_asks_each_question_once_and_knows_nothing_at_first(page):
    labels = page.locator(".field > label, .field > legend").all_inner_texts()
    assert sorted(labels) == sorted([*GOOD, "Height", "Weight"])  # Nor any for the models that give no figure.
    assert [value for name, value in filled_in(page) if name != "edition"] == [""] * (len(labels) + 2)
    assert page.locator(".units input").count() == 7 and page.locator(".units :checked").count() == 0
    hint = page.get_by_label("Your blood sugar?").get_attribute("aria-describedby")
    assert page.inner_text(f"#{hint}") == "From 20 to 900 mg/dL, or 1.11 to 50 mmol/L."
    assert page.locator("option").all_inner_texts() == ["Don't know", *REGIONS]
    assert "POST /models/sepsis/predict" in page.inner_text("#others")
    submit(page, {})
    assert "%" not in page.inner_text("#results") and "0 of its 5 questions" in card(page, "sugar")


def test_good_answers_give_the_risks_that_the_api_gives(page, clinic):
    submit(page, GOOD)
    assert has_focus(page, "#results") and page.title().startswith("Your results")
    sugar = {"age": 68, "glucose": 151.25, "bmi": 27.5, "gender": 1, "smoker": "Yes"}
    heart = {"age": 68, "glucose": 151.25 / MG_IN_A_MMOL, "sex": "male", "smoker": 0, "sugar": "No", "region": 3}
    sugar, heart = (clinic.answer(name, {"values": own}) for name, own in (("sugar", sugar), ("heart", heart)))
    risks = f"Your chance {in_words(sugar['probability'])} Typical chance {in_words(sugar['typical_probability'])}"
    assert card(page, "sugar").startswith(
        f"Sugar The chance that you have sugar now. {risks} Your chance is higher than"
    )
    mean = re.search(r"Raises it Your blood sugar\? 151.25 mg/dL compared with the average, (\d+)", card(page, "sugar"))
    assert int(mean[1]) == pytest.approx(130, abs=5)
    assert card(page, "heart").startswith("Heart Trained without privacy The chance that you already have this")
    assert f"Your chance {in_words(heart['probability'])} No typical chance" in card(page, "heart")
    assert "Glucose 151.25 mg/dL" in page.inner_text("#assumed")
    assert "Raises it Do you smoke? Yes" in card(page, "heart") and "6 of its 6 questions" in card(page, "heart")
    assert re.fullmatch(r"Wheeze [^%]*no better than chance[^%]*", card(page, "wheeze"))
    assert card(page, "untested").startswith(HOSTILE[0]) and "not been shown to beat" in card(page, "untested")
    assert page.locator("#risk-wheeze, #risk-untested").locator("dl, .factors").count() == 0
    assert least_contrast(page) >= 4.5
    assert not re.search(r"151[.,]25", clinic.log.read_text() + clinic.client.get("/metrics").text)
    submit(page, {"Do you smoke?": "No", "How old are you?": "45"})
    assert "Lowers it Do you smoke? No" in card(page, "heart") and "Lowers it How old" in card(page, "heart")


def test_missing_answers_are_counted_and_the_weightiest_cannot_be_left_out(page):
    submit(page, {"How old are you?": "68", "Do you smoke?": "Yes", "Gender": "Male"})
    assert "%" in card(page, "heart") and "3 of its 6 questions" in card(page, "heart")
    assert "%" not in card(page, "sugar") and "3 of its 5 questions" in card(page, "sugar")
    page.locator("#risk-sugar a").first.click()
    page.keyboard.type("120")
    submit(page, {"Height": "180", "Weight": "150"})
    assert "150 could be in kg or lb" in page.inner_text("#mistakes") and not page.locator("#results").count()
    page.get_by_label("feet and inches").check()
    submit(page, {"Height": "5", "Further inches": "9", "Weight": "150 lb"})
    assert page.inner_text("#worked-out").endswith(
        "5 ft 9 in and a weight of 150 lb give a body mass index (BMI) of 22.2."
    )
    understood = ["68 years", "120 mg/dL", "Male", "Yes", "22.2 kg/m²", "5 ft 9 in", "150 lb"]
    assert page.locator("#understood dd").all_inner_texts() == understood
    assert "%" in card(page, "sugar") and "5 of its 5 questions" in card(page, "sugar")


def test_an_impossible_answer_is_named_at_its_field_and_the_others_are_kept(page):
    fill(page, GOOD)
    kept = [[name, {"68": "680", "27.5": HOSTILE[0][:30]}.get(value, value)] for name, value in filled_in(page)]
    submit(page, {"How old are you?": "680", "What is your BMI?": HOSTILE[0][:30]})
    assert filled_in(page) == kept and "%" not in page.inner_text("main")
    assert has_focus(page, "#mistakes") and page.locator("[aria-invalid=true]").count() == 2
    message = page.get_by_label("How old are you?").get_attribute("aria-describedby").split()[-1]
    assert "from 0 to 120 years" in page.inner_text(f"#{message}")
    assert least_contrast(page) >= 4.5


@pytest.mark.parametrize(
    ("change", "silent", "reason"),
    [
        ({"How old are you?": "98"}, "sugar", "only for people like those it learnt from"),
        pytest.param({"Gender": "Other"}, "heart", "Gender not Other", marks=pytest.mark.long),
        ({"Do you have sugar?": "Yes"}, "sugar", "You answered that you have this"),
    ],
)
def test_a_model_gives_no_figure_to_someone_it_is_not_for(page, change, silent, reason):
    submit(page, GOOD | change)
    assert reason in card(page, silent)
    assert {name for name in ("sugar", "heart") if "%" not in card(page, name)} == {silent}


def test_by_keyboard_alone(page):
    def press(*keys):
        for key in keys:
            page.keyboard.type(key) if key.isdigit() else page.keyboard.press(key)

    press("Tab", "680", "Tab", "150", "Tab", "Space", "Tab", "ArrowUp", "ArrowUp", "Tab", "ArrowUp", "Tab")
    with page.expect_navigation():
        press("Enter")
    assert has_focus(page, "#mistakes")
    press("Tab", "Enter")
    assert has_focus(page, "[aria-invalid=true]")
    with page.expect_navigation():
        press("End", "Backspace", "Enter")
    assert has_focus(page, "#results")
    assert page.locator("#understood dd").all_inner_texts() == ["68 years", "150 mg/dL", "Male", "Yes"]


def test_an_alert_value_gets_advice_in_place_of_every_figure_that_depends_on_it(page):
    submit(page, GOOD | {"Your blood sugar?": "22 mmol/L"})
    assert "22 mmol/L. A value of 11.1 mmol/L or more needs a doctor" in page.inner_text("#advice")
    assert all("No estimate. Please see a doctor" in card(page, name) for name in ("sugar", "heart"))
    assert not re.search("%|[Ll]ower", page.inner_text("#results")) and least_contrast(page) >= 4.5
    submit(page, {"How old are you?": "680"})
    assert has_focus(page, "#mistakes") and page.is_visible("#advice")


@pytest.fixture(scope="module")
def ask(surveys, tmp_path_factory):
    """The words of each result, from the models of sugar and of hips."""
    folders = surveys[0], save_surveys(tmp_path_factory.mktemp("hip"), [HIP], count=1500)[0]
    questionnaire = Questionnaire(load_models([*map(str, folders)], Mapping(), None))
    edition = re.search(r'name="edition" value="(\w+)"', questionnaire.blank().body.decode())[1]

    def results(**texts):
        form = form_of(questions_of({"sugar": SUGAR, "hip": HIP}), **texts) | {"edition": edition}
        cards = re.findall(
            r'id="risk-(\w+)">(.*?)</article', questionnaire.answered(urlencode(form).encode()).body.decode(), re.S
        )
        return {name: " ".join(re.sub("<.*?>", " ", words).split()) for name, words in cards}

    return results


def test_a_factor_stands_out_from_the_noise_and_from_what_nearly_everyone_answers(ask):
    for coin in "01":
        usual, rare = (ask(age="80", fall=fall, coin=coin)["hip"] for fall in "01")
        assert "Raises it How old" in usual and "Fall" not in usual and "Raises it Fall: Yes" in rare
        assert "Coin" not in usual + rare
    assert "The chance that this is recorded for you within 10 years" in usual


def test_beside_advice_another_model_keeps_its_figure_but_gives_no_comfort(ask):
    calm, alerted = (ask(age="30", glucose=glucose, fall="0", coin="0") for glucose in ("199", "200"))
    figure = re.search(r"Your chance \w+ \d+%", calm["hip"])[0]
    assert "Lowers it" in calm["hip"] and "doctor" not in calm["hip"] + calm["sugar"]
    assert figure in alerted["hip"] and "may be too low" in alerted["hip"] and "Lowers" not in alerted["hip"]
    assert "Please see a doctor" in alerted["sugar"]


def test_there_is_no_figure_beyond_the_values_that_a_model_learnt_from(ask, clinic):
    """The made-up people are 18 to 90 years old, and their body mass index is at most 40."""
    others = {"glucose": "150", "bmi": "39.9", "gender": "0", "smoker": "0"}
    assert [("%" in ask(age=age, **others)["sugar"]) for age in ("5", "19", "89", "105", "120")] == [0, 1, 1, 0, 0]
    low, high = clinic.client.get("/models/sugar").json()["variables"][0]["supported"]
    assert f"How old are you? {low:g} to {high:g} years" in ask(age="120", **others)["sugar"]
    assert "probability" in clinic.answer("sugar", {"values": {"age": high}})
    record = {"values": {"age": {"value": 12 * (high + 1), "unit": "months"}}}
    refusal = clinic.post("sugar", record)
    assert refusal.status_code == 422 and [one["variable"] for one in refusal.json()["problems"]] == ["age"]
    assert clinic.answer("sugar", record, skip_invalid=True)["notes"] == [refusal.json()["detail"]]


def test_a_form_for_other_questions_keeps_what_fits_and_gives_no_figure(page):
    edition = page.locator("[name=edition]")
    edition.evaluate("field => field.value = field.value.split('_')[0] + '_' + 'another'")
    submit(page, {"How old are you?": "68", "What is your BMI?": "27"})
    assert "has changed" in page.inner_text("#mistakes") and page.locator("#results").count() == 0
    assert [value for name, value in filled_in(page) if value and name != "edition"] == ["68"]


class Visit:
    """One person's, in a browser that is driven by WebDriver."""

    TYPED = (("age-1", "68"), ("glucose-3", "8.25"), ("glucose-3-unit", "mmol/L"), ("smoker-5", "1"), ("bmi-2", "27"))

    def __init__(self, driver, service):
        self.driver, self.url = driver, f"{service.client.base_url}/"
        driver.get(self.url)
        for name, value in self.TYPED:
            field, *others = self.all(f"[name={name}]")
            self.click(f"[name={name}][value='{value}']") if others else field.send_keys(value)

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def click(self, selector):
        self.all(selector)[0].click()

    def shows(self, *, results, answers=TYPED):
        eventually(lambda: self.all("button") and bool(self.all("#risk-sugar dl")) == results)
        typed = self.driver.execute_script("return [...new FormData(document.forms[0])]")
        assert {(name, value) for name, value in typed if value and name != "edition"} == set(answers)
        assert self.driver.current_url == self.url


@pytest.mark.parametrize("browser", BROWSERS)
def test_answers_survive_back_forward_and_reloading_until_they_are_cleared(browser, clinic):
    with webdriver(browser) as driver:
        visit = Visit(driver, clinic)
        visit.click("button")
        visit.shows(results=True)
        for step, results in (("back", False), ("forward", True), ("refresh", True), ("back", False)):
            getattr(driver, step)()
            visit.shows(results=results)
        assert driver.get_cookies() == [] and driver.execute_script("return localStorage.length") == 0
        assert visit.all("form[autocomplete=off]") and not visit.all("#plain")
        visit.click("a.clear")
        driver.forward()
        visit.shows(results=False, answers=())
        assert driver.execute_script("return [sessionStorage.length, history.state]") == [0, {"sent": True}]
    assert "8.25" not in re.sub(r'"time": "[^"]*"', "", clinic.log.read_text())


@pytest.mark.long
@pytest.mark.parametrize("browser", BROWSERS)
def test_back_and_forward_work_without_scripts(browser, clinic):
    with webdriver(browser, scripts=False) as driver:
        visit = Visit(driver, clinic)
        visit.click("button")
        visit.shows(results=True)
        assert driver.execute_script("return history.state") is None and visit.all("#plain")
        for step, results in (("back", False), ("forward", True)):
            getattr(driver, step)()
            visit.shows(results=results)
        visit.click("a.clear")
        visit.shows(results=False, answers=())


@pytest.mark.long
def test_an_open_form_outlasts_a_restart_with_a_retrained_model(surveys, tmp_path):
    retrained = save_surveys(tmp_path, [SUGAR], count=3000)[0]
    with webdriver("firefox") as driver:
        with serving(tmp_path, surveys[0]) as service:
            visit, (_, port) = Visit(driver, service), service.address
        visit.click("button")
        eventually(visit.all("#unanswered")[0].is_displayed)
        with serving(tmp_path, retrained, port=port):
            visit.click("button")
            visit.shows(results=True)
            driver.get("about:blank")
            driver.get(visit.url)  # As the next person would.
            visit.shows(results=False, answers=())


def test_the_form_has_the_guards_and_limits_of_the_api(clinic):
    blank = clinic.client.get("/")
    assert blank.headers["cache-control"] == "no-store"
    policy = blank.headers["content-security-policy"]
    assert policy.startswith("default-src 'none';") and "unsafe" not in policy
    form = b"edition=" + re.search(rb'name="edition" value="(\w+)"', blank.content)[1]
    endings = {b"": 200, b"&x=1": 422, b"&age-1=1&age-1=2": 422, b"&age-1=%ff": 400, b"&x": 400, b"&" * 2**16: 413}
    assert [clinic.client.post("/", content=form + end).status_code for end in endings] == list(endings.values())
    assert clinic.client.post("/", content=form, headers={"Origin": "https://other.example"}).status_code == 403


def test_without_a_fitting_model_the_page_says_what_is_served(service):
    page = service.client.get("/").text
    assert "<form" not in page and "POST /models/place/predict" in page and "without privacy" in page


@pytest.mark.long
def test_the_token_is_the_password(tab, surveys, tmp_path):
    with serving(tmp_path, *surveys[:2], WARDFED_SERVE_TOKEN=TOKEN) as service:
        page = tab.context.browser.new_page(http_credentials={"username": "nurse", "password": TOKEN})
        page.goto(str(service.client.base_url))
        submit(page, GOOD)
        assert "%" in card(page, "sugar")
        page.close()


@pytest.mark.parametrize(
    ("template", "command"),
    [("ecg-beats", "explain"), pytest.param("document-sensitivity", "screen", marks=pytest.mark.long)],
)
def test_a_model_of_recordings_or_documents_is_refused_at_the_start(tmp_path, template, command):
    TrainedModel(load_study(template), None, b"").save(tmp_path)
    assert_mistake(wardfed("serve", tmp_path, "--port", 0, timeout=100), f"`wardfed predict` or `wardfed {command}`")
