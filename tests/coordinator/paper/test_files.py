"""Tables as CSV, plots as SVG and text as Markdown, in which users' text stays text."""

import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.coordinator.paper.calculator import rows_in
from tests.coordinator.report.runs import HOSTILE
from wardfed.pages import Pages
from wardfed.reporting.exhibits import Axis, Dot, Estimate, Line, Plot, Section, Table
from wardfed_coordinator.paper import markdown
from wardfed_coordinator.paper.csv_file import csv_of
from wardfed_coordinator.paper.folder import Paper
from wardfed_coordinator.paper.svg_file import svg_of
from wardfed_coordinator.report.frame import Frame

SVG = "{http://www.w3.org/2000/svg}"
INTERVAL = {"estimate": 0.25, "low": -0.125, "high": 1234.5}
PIECES = [*"=+-@;,\"'\t\r\n \\`*_[]()<>|#&~!.:1a\x00\x1b\uffff", "www.a.org", "http://a.org", "&amp;", "1."]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
QUICKLY = settings(max_examples=120, deadline=None, derandomize=True)


def plot_of(text="Age", key="plot"):
    axis, band = Axis.over(text, 0, 1), [(0, 0, 0.1), (1, 0.8, 1)]
    lines = [Line([(0, 0), (1, at / 8)], text, band, is_reference=at > 5) for at in range(8)]
    return Plot(key, text, text, text, axis, axis, lines, [Dot(INTERVAL, 0.5, text)])


def test_an_estimate_becomes_three_numbers_and_a_withheld_one_none():
    rows = [
        ["−1 to 5", Estimate("25%", "…", INTERVAL), "1,200", Estimate("0", "", dict.fromkeys(INTERVAL, 0.0))],
        ["-1", Estimate("Withheld", "too uncertain"), "−0.50", "1"],
        ["µ, ε", "reference", "×1.2", ""],
    ]
    content = csv_of(Table("key", ["Term", "Estimate, with 95% interval", "Count", "Died"], rows))
    assert content.startswith(b"\xef\xbb\xbf")
    assert rows_in(content) == [
        ["Term", "estimate", "low", "high", "note", "Count", "Died: estimate", "Died: low", "Died: high"],
        ["−1 to 5", "0.25", "-0.125", "1234.5", "", "1200", "0", "0", "0"],
        ["-1", "", "", "", "Withheld, too uncertain", "-0.50", "1", "", ""],
        ["µ, ε", "", "", "", "reference", "×1.2", "", "", ""],
    ]


@QUICKLY
@given(TEXTS)
def test_no_text_becomes_a_formula_whatever_the_list_separator(text):
    content = csv_of(Table("key", [text] * 3, [[text, text, Estimate(text)], [text, text, text]]))
    rows = rows_in(content)
    assert len(rows) == len(content.splitlines()) == 3
    for cell in (part for row in rows for whole in row for part in whole.split(";")):
        assert not cell.lstrip(' "').startswith(tuple("=+-@")) or re.fullmatch(r"-[\d.]+", cell)


@QUICKLY
@given(TEXTS.filter(lambda text: text.isprintable() and text.strip()))
def test_markdown_shows_text_as_it_is_in_a_paragraph_and_in_a_table(text):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    source = markdown.document([markdown.escaped(text), markdown.table_of(Table("key", [text, "b"], [["c", text]]))])
    lines = [token.children for token in parser.parse(source.decode()) if token.type == "inline"]
    assert {part.type for line in lines for part in line} == {"text"}
    shown = " ".join(text.split())
    assert ["".join(part.content for part in line) for line in lines] == [shown, shown, "b", "c", shown]


@pytest.mark.parametrize("text", [*HOSTILE, "a\x00\x1b\ufffe\ud800b", "]]><!--"])
def test_a_plot_is_valid_xml_with_only_shapes_and_text(text):
    root = ElementTree.fromstring(svg_of(plot_of(text), "Beware"))
    tags = {"svg", "title", "desc", "rect", "path", "text", "polygon", "polyline", "circle"}
    assert {element.tag.removeprefix(SVG) for element in root.iter()} == tags
    assert root.find(f"{SVG}title").text == text or not text.isprintable()
    assert root[-1].text == "Beware" and float(root[-1].get("y")) < float(root.get("viewBox").split()[-1])


def test_a_plot_needs_no_css_to_look_as_it_does_in_the_report(tab):
    styles = """all => all.map(one => getComputedStyle(one)).map(s =>
      [s.fill, s.stroke, s.strokeWidth, s.strokeDasharray, s.opacity * s.fillOpacity, s.fontSize])"""
    shapes, pages = "svg > :not(title, desc, rect, .label)", Pages("wardfed_coordinator.report", Frame=Frame)
    tab.goto("about:blank")
    tab.set_content(f"<style>{pages.render('plots.css')}</style>{pages.render('plot.svg', plot=plot_of())}")
    in_the_report = tab.eval_on_selector_all(shapes, styles)
    tab.set_content(alone := svg_of(plot_of()).decode())
    assert len(in_the_report) > 40 and tab.eval_on_selector_all(shapes, styles) == in_the_report
    assert not re.search("<style|style=|currentColor|paint-order|var\\(", alone)


def test_no_key_leaves_the_folder_or_takes_another_files_name(tmp_path):
    keys = ["../../up", "/up", "UP", "up-2", "", "ε", "a" * 999]
    section = Section("key", "Title", "", [Table(key, ["a"], [[key]]) for key in keys], [plot_of(key="../up")])
    Paper("name", "", {}, [section], {}, None).save(tmp_path / "paper")
    tables = ["up", "up-2", "up-3", "up-2-2", "unnamed", "unnamed-2", "a" * 60]
    expected = {"paper", "methods.md", "results.md", "up.svg", *(f"{name}.csv" for name in tables)}
    assert {path.name for path in tmp_path.rglob("*")} == expected
    assert [rows_in((tmp_path / "paper" / f"{name}.csv").read_bytes())[1][0] for name in tables] == keys
