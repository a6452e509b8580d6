"""The form, and the page that answers it. It may load nothing, and works without its one script."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from importlib.resources import files

from fastapi.responses import HTMLResponse, RedirectResponse

from wardfed.dictionary.titles import title_of
from wardfed.pages import Pages
from wardfed_serving.body import form_fields
from wardfed_serving.questionnaire.alerts import Advice, advice_on
from wardfed_serving.questionnaire.answers import MOST_CHARACTERS, Answers, BodyMass
from wardfed_serving.questionnaire.edition import EDITION, carried_over, edition_of, has_same_questions
from wardfed_serving.questionnaire.questions import Question, can_be_asked, questions_of
from wardfed_serving.questionnaire.result_wording import result_of
from wardfed_serving.questionnaire.risks import Risk, risk_from
from wardfed_serving.refusal import Refused
from wardfed_serving.served_model import ServedModel

_STYLE, _SCRIPT = ((files(__package__) / "templates" / name).read_text("utf-8") for name in ("style.css", "history.js"))
_STYLE_HASH, _SCRIPT_HASH = (
    base64.b64encode(hashlib.sha256(one.encode()).digest()).decode() for one in (_STYLE, _SCRIPT)
)
_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; script-src 'sha256-{_SCRIPT_HASH}'; "
        "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",  # With none at all, a browser would not name the form's origin to the guard.
}
# Without the script, a browser can go back or forward to a page only if it was allowed to keep it.
FOR_HISTORY = {"cache-control": "private, no-cache"}
_PAGES = Pages(__package__, style=_STYLE, script=_SCRIPT, most_characters=MOST_CHARACTERS, title_of=title_of)


def cleared() -> RedirectResponse:
    """Returns a redirect to the blank form, which has a browser without scripts forget the pages that it kept."""
    return RedirectResponse("./", HTTPStatus.SEE_OTHER, {"clear-site-data": '"cache"'})


class Questionnaire:
    """One form for all served models that can be asked about and are known to be better than chance."""

    def __init__(self, models: Mapping[str, ServedModel]) -> None:
        self._models = models
        self._fitting = [name for name, model in models.items() if can_be_asked(model.study)]
        # Nobody should answer questions for a model that will give no figure.
        self._proven = [name for name in self._fitting if models[name].description.better_than_chance]
        self._questions = questions_of({name: models[name].study for name in self._proven})
        self._body = BodyMass.among(self._questions)
        self._body_fields = [name for question in (self._body or ())[1:] for name in question.fields]
        self._fields = {EDITION, *self._body_fields, *(name for one in self._questions for name in one.fields)}
        self._edition = edition_of(self._questions)
        titles = {name: model.study.title or title_of(model.study.task.outcome) for name, model in models.items()}
        taken = list(titles.values())
        self._titles = {name: f"{one} ({name})" if taken.count(one) > 1 else one for name, one in titles.items()}

    def blank(self) -> HTMLResponse:
        """Returns the page with no answers filled in."""
        return self._page(Answers())

    def answered(self, content: bytes) -> HTMLResponse:
        """Returns the page for a posted form: with the risks, or with what must be corrected first."""
        typed = form_fields(content)
        if (edition := typed.get(EDITION, "")) != self._edition:
            typed = carried_over(typed, self._questions) | {name: typed.get(name, "") for name in self._body_fields}
        if not typed.keys() <= self._fields:
            raise Refused("The form has a field that the questionnaire does not.")
        answers = Answers.read(typed, self._questions, self._body)
        advice = advice_on(answers, [self._models[name].study for name in self._fitting])
        if not has_same_questions(edition, self._edition):
            return self._page(answers, advice, status=HTTPStatus.CONFLICT)
        if answers.mistakes:
            return self._page(answers, advice, status=HTTPStatus.UNPROCESSABLE_ENTITY)
        risks = [risk_from(self._models[name], self._questions, answers, advice) for name in self._proven]
        return self._page(answers, advice, risks)

    def _page(
        self, answers: Answers, advice: Sequence[Advice] = (), risks: Sequence[Risk] = (), status: int = HTTPStatus.OK
    ) -> HTMLResponse:
        page = _PAGES.render(
            "page.html",
            titles=self._titles,
            results={name: result_of(self._models[name].study) for name in self._proven},
            proven=[self._models[name].description for name in self._proven],
            unproven=[self._models[name].description for name in self._fitting if name not in self._proven],
            others=[model.description for name, model in self._models.items() if name not in self._fitting],
            sections=self._sections(),
            body=self._body,
            edition=self._edition,
            is_outdated=status == HTTPStatus.CONFLICT,
            answers=answers,
            advice=advice,
            risks=risks,
        )
        return HTMLResponse(page, status, _HEADERS)

    def _sections(self) -> list[tuple[str | None, list[Question]]]:
        """The shared questions, the most widely used first, and then each model's own."""
        shared = sorted((one for one in self._questions if len(one.uses) > 1), key=lambda one: -len(one.uses))
        own = [(name, [one for one in self._questions if list(one.uses) == [name]]) for name in self._proven]
        return [(name, questions) for name, questions in [(None, shared), *own] if questions]
