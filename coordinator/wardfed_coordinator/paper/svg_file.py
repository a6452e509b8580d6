"""A plot as an SVG file of its own. Editors and converters know little CSS, so every style becomes an attribute."""

import re
from functools import cache
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from wardfed.pages import Pages
from wardfed.reporting.exhibits import Plot
from wardfed_coordinator.report.frame import Frame

_PAGES = Pages("wardfed_coordinator.report", Frame=Frame)
_NAMESPACE = "http://www.w3.org/2000/svg"
_WIDTH_MM, _WARNING_ROW = 85, 18  # One column of a journal's page.
_FONT = {"font-family": "Arial, Helvetica, sans-serif"}
_NOT_XML = re.compile("[\ufffe\uffff]")


def svg_of(plot: Plot, warning: str = "") -> bytes:
    """Returns the plot as the report draws it, on white, with any `warning` written under it."""
    root = fromstring(_NOT_XML.sub("\N{REPLACEMENT CHARACTER}", _PAGES.render("plot.svg", plot=plot)).strip())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        if element is not root:
            element.attrib |= _style_of(element)
    for label in root.findall("*[@paint-order]"):  # Where that is not known, a label's white halo would hide it.
        del label.attrib["paint-order"]
        root.insert(list(root).index(label), halo := Element(label.tag, label.attrib | {"aria-hidden": "true"}))
        halo.text, label.attrib["stroke"] = label.text, "none"
    _, _, width, height = map(float, root.attrib["viewBox"].split())
    if warning:
        height += _WARNING_ROW
        place = {"x": f"{width / 2:g}", "y": f"{height - 6:g}", "text-anchor": "middle"}
        SubElement(root, "text", place | _FONT | {"font-size": "10", "fill": "#a31616"}).text = warning
    root.insert(2, Element("rect", width=f"{width:g}", height=f"{height:g}", fill="#fff"))
    size = {"width": f"{_WIDTH_MM}mm", "height": f"{_WIDTH_MM * height / width:.1f}mm"}
    root.attrib |= size | {"xmlns": _NAMESPACE, "viewBox": f"0 0 {width:g} {height:g}"}
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'.encode()


def _style_of(element: Element) -> dict[str, str]:
    names = {element.tag, *(f".{name}" for name in element.get("class", "").split())}
    style: dict[str, str] = {}
    for needed, declarations in _rules():
        if needed <= names:
            style |= declarations
    colour = style.pop("color", "#000")
    if font := style.pop("font", None):
        style = _FONT | {"font-size": font.partition("px")[0]} | style
    if element.tag == "polygon" and "opacity" in style:
        style["fill-opacity"] = style.pop("opacity")
    return {name: colour if value == "currentColor" else value for name, value in style.items()}


@cache
def _rules() -> list[tuple[set[str], dict[str, str]]]:
    """Returns the tag and classes that each rule of `plots.css` needs, and its declarations, the strongest last."""
    rules = []
    for selectors, body in re.findall(r"([^{}]+)\{([^}]*)\}", _PAGES.render("plots.css")):
        declarations = {name: value.strip() for name, value in re.findall(r"([\w-]+):([^;]+)", body)}
        rules += [(selector.strip(), declarations) for selector in selectors.split(",")]
    rules.sort(key=lambda rule: rule[0].count("."))
    return [(set(re.findall(r"\.?[\w-]+", selector.removeprefix(".plot "))), own) for selector, own in rules]
