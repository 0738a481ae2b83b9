"""Mistakes in a user's own parts that would give a wrong fit, or an error far from its cause."""

from dataclasses import replace

from pmclick.program import story
from pmclick.program.spec import Spec
from pmclick.terms import Input, Sum, Term
from pmclick.terms.base import is_users
from pmclick.terms.inputs import Log, Number


def refuse_mistakes(spec: Spec) -> None:
    """Check a model that is about to be fitted. A saved fit is not held to this."""
    _check_inputs(spec)
    for term in spec.relevance.terms:
        if is_users(type(term).logits):
            _check_term(spec, term)
    if is_users(type(spec.browsing)):
        _check_groups(spec)


def _check_groups(spec: Spec) -> None:
    read = {c for site in story.sites(spec).all if site.input for c in site.input.columns}
    if unread := set(getattr(spec.browsing, "by", ())) - read - {"block"}:
        raise ValueError(
            f"{spec.browsing!r} has no rate that differs by {unread.pop()!r}. Draw its rates with "
            "self.probability, or leave out examination_by."
        )


def _check_inputs(spec: Spec) -> None:
    named: dict[str, Input] = {}
    for source in spec.inputs:
        if named.setdefault(source.name, source) != source:
            raise ValueError(
                f"Two inputs differ but both print as {source.name}, so they would be taken for "
                "one. Leave repr=False out of their @dataclass."
            )
        if type(source) in (Log, Number) and len(source.columns) != 1:
            raise ValueError(f"{source.name} takes one column. Make an input for each.")


def _check_term(spec: Spec, term: Term) -> None:
    others = Sum(tuple(other for other in spec.relevance.terms if other is not term))
    taken = {site.name for site in story.sites(replace(spec, relevance=others, priors=())).all}
    if shared := taken & story.site_names(term):
        raise ValueError(
            f"{term!r} and another part both have a site named {shared.pop()!r}, which would tie "
            "them. Give each its own name. To tie two effects, put both in one term."
        )
