"""The page that explains one nodule, alone or among a scan's others."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from xcaps_keras.core.report.pages import render, render_page
from xcaps_keras.core.schema import MALIGNANCY, SIZE
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Scan
from xcaps_keras.review import wording
from xcaps_keras.review.corrections import digest_of
from xcaps_keras.review.explanation import disclaimer_of, facts_of, often_called, similar_to
from xcaps_keras.review.reading import Reader
from xcaps_keras.review.sliders import Slider, script_data
from xcaps_keras.review.views import WINDOWS_HU, nodule_views, patch_view

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

# An effect bar's least full length, so that trifling effects look trifling.
_SHORTEST_AXES = {MALIGNANCY: 0.5, wording.OUTCOME: 0.15}


@dataclass(frozen=True)
class Pages:
    """What all the pages of one scan share."""

    scan: Scan
    name: str  # stands for the scan, and says nothing of the patient
    reader: Reader
    worklist: str | None = None  # the link back to it

    def write(self, template: str, file: Path, **context: Any) -> None:
        """The template extends `explanation_frame.html`."""
        render_page(
            f"review/templates/{template}",
            file,
            name=self.name,
            pixels=digest_of(self.scan),
            wording=wording,
            disclaimer=disclaimer_of(self.reader.model),
            **context,
        )

    def write_nodule(self, file: Path, nodule: Nodule, back: str | None = None) -> None:
        """`back` leads to the scan's page, where the nodule is one of several."""
        section = self.section(nodule, heading=nodule.title if back else None)
        self.write("explanation.html", file, section=section, sentence=nodule.sentence, back=back)

    def section(self, nodule: Nodule, anchor: str = "nodule", heading: str | None = None) -> Markup:
        """One nodule's `<article>`, with the id `anchor`. A page's only nodule has no `heading`."""
        scan, model, content = self.scan, self.reader.model, facts_of(nodule)
        similar, patches = similar_to(nodule, model)
        answers = wording.answers_in(content)
        html = render(
            "review/templates/explanation_nodule.html",
            content=content,
            category=nodule.category,
            wording=wording,
            anchor=anchor,
            heading=heading,
            scan_name=self.name,
            answers=[_answer(content, name) for name in answers],
            concepts=_concepts(content, model, answers[0]),
            often_called=often_called(model, nodule.outputs),
            script_data=_script_data(nodule, model),
            views=nodule_views(scan, nodule),
            windows=WINDOWS_HU,
            scan=scan,
            dicom_image=scan.dicom_slice(scan.voxel_at(nodule.centre).slice),
            further_slices=len(nodule.beside),
            moved_mm=float(np.linalg.norm(nodule.centre - nodule.point)),
            run=model.run and model.run.name,
            similar_nodules=similar,
            similar_views={
                name: patch_view("A training nodule", patch, model.field_mm)
                for name, patch in patches.items()
            },
        )
        return Markup(html)


def _answer(content: wording.Content, name: str) -> dict[str, Any]:
    prefix = wording.KEY_PREFIXES[name]
    parts = {key: content[prefix + key] for key in ("bias", "contributions", "baseline", "effects")}
    return {
        **parts,
        "name": name,
        "is_outcome": name == wording.OUTCOME,
        "value": content[name],
        "own": content[f"{name}_without_assumptions"],
        "logits": np.sum([parts["bias"], *parts["contributions"].values()], axis=0).tolist(),
        "axis": max(_SHORTEST_AXES[name], *map(abs, parts["effects"].values())),
    }


def _concepts(content: wording.Content, model: "NoduleModel", answer: str) -> list[dict[str, Any]]:
    """Strongest first. `at` is a concept's place in the model's order, and in the script's."""
    concepts = [
        {
            "name": name,
            "at": at,
            "is_size": name == SIZE,
            "is_assumed": name in content["assumed"],
            "score": content["attributes"][name],
            "words": content["words"][name],
            "slider": Slider.on(scale),
            "ends": [wording.words_for(name, end, scale) for end in scale],
        }
        for at, (name, scale) in enumerate(model.concepts.items())
    ]
    effects = content[f"{wording.KEY_PREFIXES[answer]}effects"]
    return sorted(concepts, key=lambda concept: -abs(effects[concept["name"]]))


def _script_data(nodule: Nodule, model: "NoduleModel") -> dict[str, Any] | None:
    if model.curves is None:
        return None
    curves = {MALIGNANCY: model.curves}
    if model.outcome_curves is not None:
        curves = {wording.OUTCOME: model.outcome_curves, **curves}
    own_scores = nodule.outputs["concepts"].astype(float)
    data = script_data(nodule.scores, own_scores, curves, model.set_threshold)
    return {**data, "shortestAxes": _SHORTEST_AXES}
