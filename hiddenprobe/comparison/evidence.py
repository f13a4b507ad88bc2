"""What was measured of a pair, in the words that the tables, the terminal and the report all use."""

import math

from hiddenprobe.comparison.identity import content_key
from hiddenprobe.comparison.lineage import Lineage, Relation, equal_weights
from hiddenprobe.comparison.members import Member
from hiddenprobe.comparison.origins import direction

# What stands between two names.
VERBS = {
    "identical": "is identical to",
    "same_responses": "has the same responses as",
    "derived": "is derived from",
    "related": "is related to",
}
NOT_FINITE = "Its weights or responses are not finite, so nothing was measured."
POWERLESS = 0.995  # a limit above which a witness cannot tell
DISAGREE = "The witnesses disagree"


def evidence(first: Member, second: Member, lineage: Lineage, pair: int) -> str:
    """Return the grounds for the relation of `first` to `second`, which that pair of the lineage measures."""
    relation = lineage.relations[pair]
    if first.has_diverged:
        return NOT_FINITE
    if relation == Relation.IDENTICAL:
        order = ", in another order of units" if equal_weights(first, second) == "reordered" else ""
        responses = " So are the responses." if first.has_responses and second.has_responses else ""
        return f"All weights are equal{order}.{responses}"
    if relation == Relation.SAME_RESPONSES:
        differ = first.fingerprint.tensors and content_key(first.fingerprint) != content_key(
            second.fingerprint
        )
        return (
            f"The responses to {len(first.signature.output):,} probes are equal, but the weights "
            f"{'differ' if differ else 'cannot be shown to be'}. Other inputs may tell the two apart."
        )
    sentences = _measures(lineage, pair)
    if equal_weights(first, second):
        sentences = [
            "All weights are equal, but the settings or the responses differ.",
            *sentences[1:],
        ]
    if relation == Relation.DERIVED:
        return " ".join([str(direction(first.origin, second.origin)), *sentences])
    if relation == Relation.NONE:
        stated = direction(first.origin, second.origin)
        return " ".join([*sentences, *([stated, "The measures do not confirm it."] if stated else [])])
    is_earlier = direction(second.origin, first.origin)
    return " ".join(
        [*sentences, "It is the earlier of the two." if is_earlier else "Nothing shows which came first."]
    )


def _measures(lineage: Lineage, pair: int) -> list[str]:
    pairs, sentences, shows_kinship = lineage.pairs, [], {}
    for witness, words, value, limit in (
        ("weights", "correlate at", pairs.weight_correlation[pair], pairs.weight_limit[pair]),
        ("responses", "have a kinship of", pairs.kinship[pair], pairs.kinship_limit[pair]),
    ):
        if math.isnan(limit):
            continue
        digits = 2 if abs(value - limit) > 0.01 else 4
        measured = f"{witness.capitalize()} {words} {value:.{digits}f}"
        if value <= limit and limit > POWERLESS:
            sentences.append(f"{measured}, which says nothing, since strangers so small can get any value.")
        else:
            sentences.append(f"{measured}, where strangers get up to {limit:.{digits}f}.")
            shows_kinship[witness] = value > limit
    if len(set(shows_kinship.values())) > 1:
        only = "weights" if shows_kinship["weights"] else "responses"
        sentences.append(f"{DISAGREE}: only the {only} show a common origin.")
    return sentences or ["The two have no witness in common."]
