import json
import math
import re
from dataclasses import replace

import pytest

from tests.coordinator.report.runs import HOSTILE, KINDS, outcome_of
from wardfed.reporting.notation import name_of

PLOTS = {"binary": 4, "no privacy": 4, "a class is missing": 9, "regression": 1, "days": 1, "too few": 0}

LEAST_CONTRAST = """() => {
  const lightness = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(part => ((part / 255 + .055) / 1.055) ** 2.4)
    .reduce((sum, part, at) => sum + part * [.2126, .7152, .0722][at], .05);
  const behind = node => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const ink = node => getComputedStyle(node)[node instanceof SVGElement ? "fill" : "color"];
  const written = [...document.querySelectorAll("body *")].filter(node => node.textContent.trim() && !node.viewBox);
  return Math.min(...written.map(node => lightness(behind(node)) / lightness(ink(node))));
}"""


@pytest.fixture
def show(tab, tmp_path):
    """Saves a run and opens its report, which must ask for nothing else and log nothing."""
    events, report = [], (tmp_path / "report.html").as_uri()
    listeners = {
        "request": lambda request: events.append(request.url),
        "console": lambda message: events.append(message.text),
        "pageerror": lambda error: events.append(error),
    }

    def opened(outcome, width=1100):
        outcome.save(tmp_path)
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(report)
        return json.loads((tmp_path / "summary.json").read_text())

    for name, listener in listeners.items():
        tab.on(name, listener)
    yield opened
    tab.title()  # Delivers any event that is still on its way.
    for name, listener in listeners.items():
        tab.remove_listener(name, listener)
    assert events == [report]


def rows_of(tab, section):
    """Each row's cells, by the first line of its heading."""
    rows = tab.eval_on_selector_all(f"#{section} tbody tr", "rows => rows.map(r => [...r.cells].map(c => c.innerText))")
    return {row[0].splitlines()[0].strip(): [cell.strip() for cell in row[1:]] for row in rows}


def assert_shows(text, *values):
    """The text's numbers are these values, rounded to the digits that it has."""
    found = re.findall(r"(−?[\d,]*\d(?:\.(\d+))?)(%?)", text)
    assert len(found) == len(values), text
    for (digits, decimals, percent), value in zip(found, values, strict=True):
        shown = float(digits.replace(",", "").replace("−", "-"))
        assert shown == pytest.approx(value * (100 if percent else 1), abs=0.501 / 10 ** len(decimals)), text


def ends(interval):
    return (interval["estimate"], interval["low"], interval["high"]) if interval else ()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run_stands_alone_and_fits_a_phone(tab, show, kind):
    show(outcome_of(kind), width=360)
    assert tab.locator("main > :first-child").get_attribute("id") == "verdict"
    assert tab.locator("script, img, iframe, object, [src]").count() == 0
    assert not re.search(r"\b(None|nan|inf)\b(?!:)", tab.inner_text("body"))
    assert tab.evaluate(LEAST_CONTRAST) >= 4.5
    for width in (360, 680, 900):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") == width
    if kind in PLOTS:
        assert tab.get_by_role("img", name=re.compile("95% interval")).count() == PLOTS[kind]


def test_the_policy_blocks_a_script_that_got_in(tab, tmp_path):
    outcome_of("binary").save(tmp_path)
    page = tmp_path / "report.html"
    page.write_text(page.read_text().replace("<main>", "<script>document.title = 'ran'</script><main>"))
    tab.goto(page.as_uri())
    assert tab.title() == "test: wardfed report"


def test_the_plots_are_drawn_where_the_summary_says(tab, show):
    evaluation = show(outcome_of("binary"))["evaluation"]
    _, roc, precision_recall, calibration = tab.locator(".plot").all()

    def drawn(plot, selector):
        """As shares of the plot's frame."""
        grid = plot.locator(".grid").evaluate_all("lines => lines.map(line => line.getBBox()).map(b => [b.x, b.y])")
        (left, top), side = (
            map(min, zip(*grid, strict=True)),
            plot.locator(".grid").first.evaluate("line => line.getBBox().width"),
        )
        shapes = plot.locator(selector).evaluate_all("all => all.map(one => [...one.points].map(p => [p.x, p.y]))")
        return [[((x - left) / side, 1 - (y - top) / side) for x, y in shape] for shape in shapes]

    for plot, name in ((roc, "roc"), (precision_recall, "precision_recall")):
        (curve,) = drawn(plot, ".curve")
        points, (band,) = evaluation["curves"]["smooth"][name], drawn(plot, ".band.series-0")
        assert all(math.dist(point[:2], one) < 0.002 for point, one in zip(points, curve, strict=True))
        assert all(math.dist(point[::2], one) < 0.002 for point, one in zip(points, band, strict=False))
        with_curve = plot.screenshot()
        plot.locator(".curve").evaluate("curve => curve.remove()")
        assert plot.screenshot() != with_curve
    assert drawn(roc, ".reference") == [[(0, 0), (1, 1)]]
    prevalence = evaluation["figures"]["prevalence"]["estimate"]
    assert [up for _, up in drawn(precision_recall, ".reference")[0]] == pytest.approx([prevalence] * 2, abs=0.001)
    top = float(calibration.locator("text", has_text="%").last.text_content().rstrip("%")) / 100
    for (low, high), band in zip(drawn(calibration, ".whisker"), evaluation["curves"]["calibration"], strict=True):
        expected = band["predicted"], band["observed"]["low"], band["observed"]["high"]
        assert [top * share for share in (*low, high[1])] == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("kind", ["binary", "multi-class", "regression", "log regression"])
def test_every_figure_is_the_summarys(tab, show, kind):
    evaluation = show(outcome_of(kind))["evaluation"]
    rows = {title.lower(): cells for title, cells in rows_of(tab, "figures").items()}
    assert len(rows) == len(evaluation["figures"])
    for name, interval in evaluation["figures"].items():
        shown = rows[
            name_of(name, outcome_of(kind).plan.study.task).lower() + " (in-sample)" * (name in evaluation["in_sample"])
        ][0]
        is_factor = kind == "log regression" and name != "auroc" and interval is not None
        assert shown.startswith("Withheld") == (interval is None) == (name in evaluation["withheld"])
        assert shown.startswith("×") == is_factor
        values = [value * (100 if "points" in shown else 1) for value in ends(interval)]
        assert_shows(shown, *(map(math.exp, values) if is_factor else values))
    subgroups = rows_of(tab, "subgroups")
    for one in evaluation["subgroups"]:
        examples, auroc, *_ = subgroups[f"Ward: {one['level']}"]
        assert_shows(examples, *(ends(one["examples"]) if one["examples"]["low"] else [one["examples"]["high"]]))
        assert_shows(auroc, *(ends(one["figures"]["auroc"]) if one["figures"] else ()))


def test_every_figure_at_a_threshold_is_the_summarys(tab, show):
    thresholds, rows = show(outcome_of("binary"))["evaluation"]["thresholds"], rows_of(tab, "thresholds")
    for column, one in enumerate(thresholds):
        for cells, interval in zip(rows.values(), one["figures"].values(), strict=True):
            assert_shows(cells[column], *ends(interval))


def test_each_class_has_its_own_figures(tab, show):
    for one in show(outcome_of("multi-class"))["evaluation"]["classes"]:
        names = "prevalence", "auroc", "auprc", "recall", "precision", "f1"
        for cell, name in zip(rows_of(tab, "classes")[one["class"]], names, strict=True):
            assert_shows(cell, *ends(one["figures"][name]))
    assert "means over the classes" in tab.inner_text("#figures")


def test_every_accuracy_has_the_majority_class_and_recall_beside_it(tab, show):
    evaluation = show(outcome_of("binary"))["evaluation"]

    def expected(figures):
        return *ends(figures["accuracy"]), figures["majority_accuracy"]["estimate"], figures["recall"]["estimate"]

    east = evaluation["subgroups"][0]["figures"]
    in_full = [end for name in ("accuracy", "majority_accuracy", "recall") for end in ends(east[name])]
    rows, figures = rows_of(tab, "figures"), evaluation["figures"]
    assert_shows(tab.locator("#key-figures div", has_text="Accuracy").inner_text(), *expected(figures))
    assert_shows(" ".join(rows["Accuracy (in-sample)"]), *expected(figures))
    assert_shows(" ".join(rows_of(tab, "subgroups")["Ward: east"][2:5]), *in_full)
    assert_shows(rows["Calibration error (in-sample)"][1], evaluation["calibration_error_from_noise"])
    assert_shows(tab.inner_text("#threshold p").partition(" or more")[0], evaluation["threshold"])


def test_feasibility_shows_its_findings(tab, show):
    found = show(outcome_of("feasibility"))["feasibility"]
    assert_shows(tab.inner_text("#verdict h2"), found["patients"]["estimate"])
    for section in ("outcome", "coverage"):
        for name, interval in found[section].items():
            assert_shows(rows_of(tab, section)[name][0], *ends(interval))


def test_a_comparison_is_shown_as_not_covered(tab, show):
    comparison = show(outcome_of("compared"))["comparison"]
    rows = rows_of(tab, "comparison")
    for row in comparison["rows"]:
        figures = filter(None, (row["patients"], row["auroc"], row["auprc"]))
        assert_shows(" ".join(rows[row["model"]]), *figures, *ends(row["lead"]))
    assert "Not covered by ε" in tab.inner_text("#comparison")
    assert "Do not share this page as private" in tab.inner_text("#warning")


def test_the_statement_lists_every_release(tab, show):
    privacy = show(outcome_of("binary"))["privacy"]
    assert_shows(tab.inner_text("#privacy p"), privacy["epsilon"], privacy["delta"])
    rows = rows_of(tab, "privacy")
    assert {name: row[0] for name, row in rows.items()} == {
        "statistics": "training",
        "gradient": "training",
        "evaluation": "held out",
    }
    for one in privacy["releases"]:
        assert_shows(" ".join(rows[one["name"]]), one["count"], one["sample_rate"], one["noise_multiplier"])


def test_absences_and_lost_sums_are_shown(tab, show):
    show(outcome_of("troubled"))
    rows = rows_of(tab, "run")
    assert rows["site-1"] == ["1 to 3, 5 to 8", "statistics", "yes"]
    assert rows["site-3"] == ["1 to 3", "statistics", "no"]
    facts = dict(zip(*(tab.locator(f"#run {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert (facts["Rounds lost"], facts["Other sums lost"]) == ("no. 4", "evaluation")
    assert_shows(facts["Time"] + facts["Traffic"], 12.3, 1.2, 7.7)


def test_the_trees_rounds_count_with_the_networks(tab, show):
    summary = show(outcome_of("trees"))
    assert (summary["rounds"], summary["rounds_planned"]) == (10, 10)
    assert rows_of(tab, "run")["site-1"] == ["1 to 10", "statistics, correlations, evaluation"]
    assert "lost" not in tab.inner_text("#run")


def test_hostile_names_stay_text(tab, show):
    show(outcome_of("hostile"))
    assert tab.inner_text("#description") == " ".join(HOSTILE)
    assert list(rows_of(tab, "classes")) == HOSTILE
    assert list(rows_of(tab, "subgroups")) == [f"Ward: {level}" for level in HOSTILE]


def test_a_description_cannot_turn_text_round(tab, show):
    outcome = outcome_of("binary")
    study = outcome.model.study.model_copy(update={"description": "a\N{RIGHT-TO-LEFT OVERRIDE}b\0"})
    show(replace(outcome, result=replace(outcome.model, study=study)))
    assert tab.inner_text("#description") == "a\N{REPLACEMENT CHARACTER}b\N{REPLACEMENT CHARACTER}"
