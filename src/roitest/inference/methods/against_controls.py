"""The test against controls: is the finding stronger than those in other patients' clear scans?"""

from __future__ import annotations

import math

from roitest.controls.ranking import Ranking, why_too_few
from roitest.drawing.wording import LEVEL
from roitest.errors import OptionError
from roitest.frontend.sources import Source
from roitest.hypotheses.parts import Part
from roitest.inference.methods.base import Method
from roitest.inference.result import Result
from roitest.inference.scoring import Scoring, pipeline_of
from roitest.inference.specification import Specification
from roitest.inference.subject import Subject


class AgainstControls(Method):
    needs_reruns = False
    options = ("controls", "score", "patient", "stratum")

    def check(self, spec: Specification, source: Source) -> None:
        if spec.controls is None:
            raise OptionError('method="controls" needs `controls` (--controls).')
        spec.controls.pipeline.require_same(pipeline_of(source, spec))

    def run(self, subject: Subject) -> list[Result]:
        spec, record, controls = subject.spec, subject.record, subject.spec.controls
        assert controls is not None
        if controls.needs_mask and subject.mask is None:
            raise OptionError(
                "The controls were scored within masks, so this scan needs its `mask` (--mask) too."
            )
        scoring = Scoring(subject)
        controls.pipeline.require_same(scoring.pipeline)
        rows = controls.rows_for(record.patient, record.stratum, scoring.code)
        ranking = Ranking(rows["whole" if spec.lesions is None else "lesion"], rows["patient"])
        subject.notes += filter(None, [why_too_few(ranking.patients, spec.alpha or LEVEL)])
        subject.notes += scoring.appearance.differences(rows["appearance"])

        def test(part: Part) -> Result:
            if not part.region.size:
                return subject.result(
                    part, control_patients=ranking.patients, unconditional_share=1.0
                )
            score = scoring.of_region() if spec.lesions is None else scoring.of_lesion(part.region)
            pvalue, given_region = ranking.pvalues(score)
            return subject.result(
                part,
                status="ok",
                pvalue=pvalue,
                log_pvalue=math.log(pvalue),
                pvalue_bounds=(pvalue, pvalue),
                pvalue_given_region=given_region,
                score=score.value,
                control_patients=ranking.patients,
                control_scores=ranking.values,
                control_weights=ranking.weights,
                unconditional_share=1.0,
            )

        return list(map(test, subject.parts(scoring.marking)))

    def is_conditional(self, source: Source) -> bool:
        return False

    def describe(self, spec: Specification, source: Source) -> list[str]:
        controls = spec.controls
        assert controls is not None
        strata = ", within the finding's own stratum" if controls.strata else ""
        score = (
            "its highest score, with ties going to the larger lesion"
            if spec.score is None
            else "a function of our own"
        )
        return [
            f"A finding's strength was {score}.",
            f"It was ranked among the strongest findings of the same pipeline in "
            f"{controls.scans:,} clear images of {controls.patients:,} patients{strata}, with "
            "equal weight for each patient, and without any known to be of the tested patient "
            "(hierarchical conformal inference).",
            "The p-values hold among all clear scans, with a region or not, if the tested patient "
            "and the controls are exchangeable; corrections counted every image analysed.",
        ]

    def why_not_uniform(self, spec: Specification) -> str:
        return "The p-values share their controls, so chance in those moves them all together."
