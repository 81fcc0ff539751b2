"""The stages that load a run's model share one probe, since loading and searching are most of a rehearsal."""

from collections.abc import Iterator

import torch

import headwise.study.steps.intervene  # noqa: F401  (the stages wait for it)
from headwise.jobs.intervene.run import write_nothing
from headwise.study.forecast.cost import Estimate, cost_of, peak_memory, size_of
from headwise.study.forecast.rehearsal import Rehearsal


def probe(rehearsal: Rehearsal) -> Iterator[tuple[str, Estimate]]:
    imports, run, study, waiting = rehearsal.so_far(), rehearsal.run, rehearsal.study, list(rehearsal.scripts)
    if "intervene" in waiting:
        page = cost_of(write_nothing, out := study.intervention_folder(run.name), run.checkpoint)
        if not study.params.interventions.of(run.model).articles:
            waiting.remove("intervene")
            yield "intervene", Estimate({"start-up": imports + page}, disk=size_of(out))
    if not waiting:
        return

    from headwise.study.forecast.probes.audit import audit_estimate, rehearse_audit
    from headwise.study.forecast.probes.check_summaries import checks_estimate
    from headwise.study.forecast.probes.intervene import intervention_estimate
    from headwise.study.forecast.probes.loaded import load
    from headwise.study.forecast.probes.timeline import timeline_estimate
    from headwise.study.forecast.probes.weights import weights_of_checkpoint

    weights = weights_of_checkpoint(study.run(rehearsal.trained or run.name).checkpoint)
    least = peak_memory() + weights * getattr(torch, run.loading.dtype or "float32").itemsize
    if least > rehearsal.memory and run.loading.device != "auto":
        yield from ((script, rehearsal.too_large(least, "the model's weights")) for script in waiting)
        return
    imports = rehearsal.so_far()  # with the model's own modules
    model = load(rehearsal)
    if {"audit", "timeline"}.intersection(waiting):
        costs = rehearse_audit(rehearsal, model)
    if "audit" in waiting:
        yield "audit", audit_estimate(rehearsal, model, costs, imports)
    if "timeline" in waiting:
        yield "timeline", timeline_estimate(rehearsal, model, costs, imports)
    if "intervene" in waiting:
        yield "intervene", intervention_estimate(rehearsal, model, imports)
    if "check_summaries" in waiting:
        yield "check_summaries", checks_estimate(rehearsal, model, imports)
