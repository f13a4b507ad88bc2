"""A comparison's files: its tables, and its page."""

import numpy as np
import pyarrow as pa

from hiddenprobe.comparison import plots, summary
from hiddenprobe.comparison.compared import ComparedNetworks
from hiddenprobe.comparison.lineage import Relation
from hiddenprobe.comparison.tables import SCHEMAS, Findings
from hiddenprobe.reports import networks as shared
from hiddenprobe.reports import pages
from hiddenprobe.reports.audit import Audit
from hiddenprobe.reports.pages import Page, Section, Table, columns_of

TITLE = "Comparison of checkpoints"


def files(comparison: ComparedNetworks, record: Audit) -> dict[str, pa.Table | bytes]:
    tables = {f"{name}.parquet": getattr(comparison, name) for name in SCHEMAS}
    return tables | {"report.html": pages.render(page_of(comparison), record).encode()}


def page_of(comparison: ComparedNetworks) -> Page:
    findings = comparison.findings
    logged = shared.logged_columns(
        [member.origin.metrics for member in findings.members],
        [member.origin.hparams for member in findings.members],
    )
    hover = ["file", "run", "step", "family", "relation", "outlier score"]
    page = Page(TITLE, summary.verdict(comparison), _networks(comparison) | logged, hover)
    page.focus = int((findings.lineage.families.family == 0).argmax())
    timeline = plots.timeline(page, comparison.timeline)
    outputs = [each.signature.output.numpy() if each.has_responses else None for each in findings.members]
    page.add(
        plots.zoo_map(page, findings, list(logged)),
        plots.families(page, findings, _links(findings)),
        plots.neighbours(page, _neighbours(findings)),
        timeline,
        *_diff(page, comparison),
        Section(
            "Networks",
            [f"A relation is to the {'parent' if findings.has_candidates else 'nearest network'}."],
            table=page.networks,
        ),
        shared.probes_section(page, {"probes": findings.bank}, findings.has_real_inputs),
        shared.response_section(page, findings.bank, outputs),
    )
    return page


def _networks(comparison: ComparedNetworks) -> Table:
    findings, rows = comparison.findings, []
    names = ["family", "relation", findings.related_to, "evidence", "duplicate_of"]
    names += ["outlier_score", "outlier_layer", "witnesses"]
    found = comparison.networks.to_pylist()
    for index, member in enumerate(findings.members):
        row = {"file": member.name, "run": member.origin.run, "step": member.origin.step}
        if index >= findings.count:
            rows.append(row | {"role": "candidate"})
            continue
        rows.append(row | {name.replace("_", " "): found[index][name] for name in names})
    return columns_of(rows)


def _links(findings: Findings) -> Table:
    """Return each edge of the families' trees, and each network's link to its parent."""
    pairs, links = findings.lineage.pairs, []
    reverse = {(second, first): pair for pair, (first, second) in enumerate(zip(*pairs[:2], strict=True))}
    for pair in (*findings.parent, *findings.lineage.families.joined_by):
        if pair < 0:
            continue
        # The stronger of its two directions, which is the one that may be "derived".
        pair = max(
            pair,
            reverse.get((pairs.first[pair], pairs.second[pair]), pair),
            key=findings.lineage.relations.__getitem__,
        )
        first, second = int(pairs.first[pair]), int(pairs.second[pair])
        relation, evidence = findings.claim(pair)
        family = int(findings.lineage.families.family[first])
        link = {"family": family if family >= 0 else None, "file": findings.members[first].name}
        link |= {"relation": relation, "other": findings.members[second].name, "evidence": evidence}
        links.append(link | {"_id": first, "_other": second})
    return columns_of(sorted(links, key=lambda link: (link["family"] is None, link["family"])))


def _neighbours(findings: Findings) -> Table:
    """Return the nearest few of each network."""
    pairs, relations = findings.lineage.pairs, findings.lineage.relations
    order = np.lexsort([-pairs.similarity, relations == 0, pairs.first])
    places = np.arange(len(order)) - np.searchsorted(pairs.first[order], pairs.first[order])
    is_kept = places < (10 if findings.count <= 2000 else 5)
    kept = pairs.take(order[is_kept])
    measures = {
        name: getattr(kept, name).round(3).tolist()
        for name in ("similarity", "kinship", "weight_correlation")
    }
    return {
        "_of": kept.first.tolist(),
        "_id": kept.second.tolist(),
        "_place": places[is_kept].tolist(),
        "link": [Relation(each).word or "none" for each in relations[order[is_kept]]],
        **measures,
    }


def _diff(page: Page, comparison: ComparedNetworks) -> list[Section]:
    findings = comparison.findings
    if not findings.two:
        return []
    layers = summary.first_networks_layers(comparison)
    probes = [
        row | {"probe": summary.probe_name(findings.bank, row["probe"])}
        for row in comparison.probes.to_pylist()
    ]
    return [
        Section("Layers", ["A layer also moves when those before it do."], [plots.layer_moves(page, layers)]),
        Section("The probes on which they differ most", ["Probes count from 0."], table=columns_of(probes)),
    ]
