"""The models of Yin et al. (2014), and their baselines. `**options` are those of `ClickModel`."""

from typing import Any, Self

from pmclick import browsing, terms
from pmclick.api.model import ClickModel, Names
from pmclick.browsing.position import Examination
from pmclick.terms.base import names
from pmclick.terms.features import Penalty

_ALIASES = {"ce": "constant", "dde": "depth", "qdde": "query_depth"}


class CMMA(ClickModel):
    """The click model for mainline ads.

    Args:
        examination: "constant" (CE), "depth" (DDE) or "query_depth" (QDDE, pooled towards DDE).
        relevance: "nir", or any of "lbm", "fm", "im" joined by "+". "cm" is all three. Terms of
            `pc.terms` work too.
        gate: Whether the user decides once for the page whether to look at the ads.
        factored: Whether depth scales one curve, δ·γ_k, and does not give a curve of its own.
            A gate always has one curve.
        feature_prior: "normal" (L2) or "laplace" (L1).
        rank: The length of the item, query and neighbour vectors.
    """

    def __init__(
        self,
        examination: Examination = "depth",
        relevance: str | terms.Term = "cm",
        *,
        gate: bool = False,
        factored: bool = False,
        features: Names = None,
        feature_prior: Penalty = "normal",
        rank: int = 10,
        **options: Any,
    ) -> None:
        kind: Any = _ALIASES.get(examination.lower(), examination)
        fm = terms.Features(names(features), feature_prior)
        if isinstance(relevance, str):
            lbm = terms.Query() + terms.Item() + terms.LoggedRank()
            relevance = _combined(relevance, lbm, fm, terms.Factors(rank) + terms.Neighbours(rank))
        elif features:
            relevance += fm
        way = browsing.Gate(kind) if gate else browsing.Position(kind, factored)
        super().__init__(way, relevance, **options)

    @classmethod
    def paper(
        cls, examination: Examination = "depth", relevance: str = "cm", *, features: Names = None,
        feature_prior: Penalty = "normal", scale: float = 0.5, rank: int = 10, **options: Any,
    ) -> Self:  # fmt: skip
        """The paper's structure and estimator: δ·γ_k, and point estimates under a fixed penalty.

        `scale` is the prior standard deviation of every bias and interaction.
        """
        biases = (terms.Query, terms.Item, terms.Position, terms.List)
        lbm = terms.Sum(tuple(bias(scale) for bias in biases))
        im = terms.Factors(rank, scale) + terms.Neighbours(rank, scale)
        chosen = _combined(relevance, lbm, terms.Features(names(features), feature_prior), im)
        model = cls(examination, chosen, factored=True, **options)
        model.default_method, model.name = "map", "CMMA.paper"
        return model


def _combined(relevance: str, lbm: terms.Term, fm: terms.Features, im: terms.Term) -> terms.Term:
    chosen = relevance.lower().replace(" ", "").replace("cm", "lbm+fm+im").split("+")
    parts = {"lbm": lbm, "fm": fm if fm.columns else terms.Sum(), "im": im}
    if chosen == ["nir"]:
        parts = {"nir": terms.Uninformative()}
    if not set(chosen) <= set(parts):
        raise ValueError(
            f"relevance is 'nir', 'cm', or a sum of 'lbm', 'fm' and 'im', not {relevance!r}."
        )
    if fm.columns and "fm" not in chosen:
        raise ValueError(
            f"relevance={relevance!r} reads no features. Add '+fm', or leave them out."
        )
    return sum((parts[name] for name in chosen), terms.Sum())


class MFCM(ClickModel):
    """Examination by position, with query-item factors (Shen et al. 2012)."""

    def __init__(self, *, rank: int = 10, **options: Any) -> None:
        relevance = terms.Query() + terms.Item() + terms.LoggedRank() + terms.Factors(rank)
        super().__init__(browsing.Position(), relevance, **options)


class RelationalCRF(ClickModel):
    """Features and a similarity that can only lower CTR, with no examination (Xiong et al.)."""

    def __init__(self, **options: Any) -> None:
        own = terms.Position(0.5) + terms.COEC()
        super().__init__(browsing.Everything(), own + terms.Similarity(exclusive=True), **options)


class _AdsWithOrganic(ClickModel):
    organic: bool
    similarity: bool
    rank = 1

    def __init__(self, *, rank: int | None = None, **options: Any) -> None:
        query = terms.AdOrganic(rank or self.rank) if self.organic else terms.Query()
        relevance = terms.Block() + query + terms.Item() + terms.LoggedRank()
        if self.similarity:
            relevance += terms.Similarity("within") + terms.Similarity("across")
        super().__init__(browsing.Position(), relevance, ads_only=not self.organic, **options)


class AdOnly(_AdsWithOrganic):
    """Query and item effects, from the ads' clicks alone."""

    organic, similarity = False, False


class AdSim(_AdsWithOrganic):
    """`AdOnly` with the ads' similarity to each other and to the organic results."""

    organic, similarity = False, True


class AdOrg(_AdsWithOrganic):
    """A query's effects on its ads and on its organic results are correlated."""

    organic, similarity = True, False


class AdOrgSim(_AdsWithOrganic):
    """`AdOrg` with similarity."""

    organic, similarity = True, True


class AdOrgSimMF(_AdsWithOrganic):
    """`AdOrgSim` with query and item factors of rank 10."""

    organic, similarity, rank = True, True, 10
